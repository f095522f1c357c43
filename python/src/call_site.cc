#include "call_site.h"

#include <algorithm>
#include <array>
#include <set>

#include "arguments.h"
#include "gil.h"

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
  std::vector<std::string> skipped_paths;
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
  const auto holds_file = [&](const std::string& path) {
    return file == path || (file.starts_with(path) && file[path.size()] == '/');
  };
  entry = {std::move(held), instruction, CallSite(file.c_str(), PyFrame_GetLineNumber(frame)),
           std::ranges::any_of(sites.skipped_paths, holds_file)};
  return entry;
}

// Takes over the reference to `frame`, which may be null.
std::optional<CallSite> FirstUnskipped(PyFrameObject* frame) {
  for (nb::object held; frame != nullptr; frame = PyFrame_GetBack(frame)) {
    held = nb::steal(reinterpret_cast<PyObject*>(frame));
    if (const KnownSite& known = SiteOf(frame); !known.skipped) return known.site;
  }
  return std::nullopt;
}

PyFrameObject* MainThreadsFrame() {
  const nb::dict frames = nb::cast<nb::dict>(nb::module_::import_("sys").attr("_current_frames")());
  PyObject* const frame = PyDict_GetItem(frames.ptr(), nb::int_(MainThread()).ptr());
  return reinterpret_cast<PyFrameObject*>(Py_XNewRef(frame));
}

}  // namespace

CallSite CallersSite() {
  CallSite innermost("native code", 0);
  if (PyFrameObject* const frame = PyEval_GetFrame()) {
    const KnownSite& known = SiteOf(frame);
    if (!known.skipped) return known.site;
    innermost = known.site;
    if (const auto site = FirstUnskipped(PyFrame_GetBack(frame))) return *site;
  }
  // A library's own thread, such as autograd's, works for the main one.
  return FirstUnskipped(MainThreadsFrame()).value_or(innermost);
}

void SkipFramesIn(nb::handle path) {
  std::string skipped = ToPath(path);
  while (skipped.ends_with('/')) skipped.pop_back();
  TheSites().skipped_paths.push_back(std::move(skipped));
  TheSites().known.fill({});
}

}  // namespace rankwise::python
