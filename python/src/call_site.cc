#include "call_site.h"

#include <algorithm>
#include <array>
#include <set>

#include "arguments.h"

namespace rankwise::python {
namespace {

// An instruction that has led to a call. Finding its line again would cost more than a small call.
struct KnownSite {
  nb::object code;  // Held, so that no other takes its address.
  int instruction = 0;
  CallSite site = CallSite("", 0);
  bool skipped = false;
};

struct Sites {
  std::array<KnownSite, 512> known;
  std::set<std::string> files;  // A CallSite's file lasts as long as the process.
  std::vector<std::string> skipped_folders;
};

Sites& TheSites() {
  static Sites& sites = *new Sites;  // Guarded by the GIL, and never destroyed without it.
  return sites;
}

const KnownSite& SiteOf(PyFrameObject* frame) {
  Sites& sites = TheSites();
  PyCodeObject* const code = PyFrame_GetCode(frame);
  nb::object held = nb::steal(reinterpret_cast<PyObject*>(code));
  const int instruction = PyFrame_GetLasti(frame);
  const size_t hash = reinterpret_cast<uintptr_t>(code) / 16 * 31 + instruction / 2;
  KnownSite& entry = sites.known[hash % sites.known.size()];
  if (entry.code.is(held) && entry.instruction == instruction) return entry;

  const std::string& file = *sites.files.insert(ToPath(code->co_filename)).first;
  const auto holds_file = [&](const std::string& folder) { return file.starts_with(folder); };
  entry = {std::move(held), instruction, CallSite(file.c_str(), PyFrame_GetLineNumber(frame)),
           std::ranges::any_of(sites.skipped_folders, holds_file)};
  return entry;
}

}  // namespace

CallSite CallersSite() {
  PyFrameObject* frame = PyEval_GetFrame();
  if (frame == nullptr) return CallSite("native code", 0);
  const KnownSite& innermost = SiteOf(frame);
  const CallSite fallback = innermost.site;
  if (!innermost.skipped) return fallback;
  for (nb::object held; (frame = PyFrame_GetBack(frame)) != nullptr;) {
    held = nb::steal(reinterpret_cast<PyObject*>(frame));
    if (const KnownSite& outer = SiteOf(frame); !outer.skipped) return outer.site;
  }
  return fallback;
}

void SkipFramesIn(nb::handle folder) {
  std::string prefix = ToPath(folder);
  if (!prefix.ends_with('/')) prefix += '/';
  TheSites().skipped_folders.push_back(std::move(prefix));
  TheSites().known.fill({});
}

}  // namespace rankwise::python
