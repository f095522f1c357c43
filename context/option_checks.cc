#include "context/option_checks.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "context/context_internal.h"
#include "context/log.h"
#include "context/option_text.h"
#include "context/output_options.h"
#include "context/visible_gpus.h"

namespace rankwise::internal {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxDeviceId = 4095;
constexpr int64_t kGigabyte = int64_t{1} << 30;
constexpr int64_t kAscendBytes = 31 * kGigabyte;

void RequireNoNul(std::string_view label, const std::string& path) {
  if (path.find('\0') != std::string::npos) Throw<ValueError>("{} holds a NUL character", label);
}

// Nothing where the target is absent: then starting a job on it is the error.
std::optional<int64_t> TargetBytes(const Context& context) {
  if (context.device_target == kAscendTarget) return kAscendBytes;
  if (context.device_target != kCpuTarget) {
    const std::vector<Gpu>& gpus = VisibleGpus().gpus;
    // The device may not be chosen yet, so the largest counts.
    if (!gpus.empty()) return std::ranges::max(gpus, {}, &Gpu::memory_bytes).memory_bytes;
    if (context.device_target == kGpuTarget) return std::nullopt;
  }
  return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
}

}  // namespace

void CheckAbsoluteFolderPath(std::string_view label, std::string& path) {
  CheckFolderPath(label, path);
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  if (error) Throw<IOError>("{} \"{}\" cannot be resolved: {}", label, path, error.message());
  path = absolute;
}

void CheckDeviceId(std::string_view label, int64_t& id) {
  if (id < 0 || id > kMaxDeviceId) {
    Throw<ValueError>("{} must be from 0 to {}, not {}", label, kMaxDeviceId, id);
  }
}

void CheckDuration(std::string_view label, Seconds& duration) {
  if (!(duration.count() > 0)) {
    Throw<ValueError>("{} must be positive or infinite, not {} s", label, duration.count());
  }
}

void CheckFilePath(std::string_view label, std::string& path) {
  RequireNoNul(label, path);
  std::error_code ignored;
  if (path.ends_with('/') || fs::is_directory(path, ignored)) {
    Throw<IOError>("{} must name a file, but \"{}\" is a folder", label, path);
  }
}

void CheckFolderPath(std::string_view label, std::string& path) {
  RequireNoNul(label, path);
  if (path.empty()) Throw<ValueError>("{} cannot be empty; use \".\" for this folder", label);
  std::error_code ignored;
  if (fs::exists(path, ignored) && !fs::is_directory(path, ignored)) {
    Throw<IOError>("{} must name a folder, but \"{}\" is a file", label, path);
  }
}

void CheckGrace(std::string_view label, Seconds& grace) {
  if (!(grace.count() >= 0))
    Throw<ValueError>("{} must be 0 or more, not {} s", label, grace.count());
}

void CheckMemorySize(std::string_view label, std::string& text) { ParseMemorySize(label, text); }

void CheckMode(std::string_view label, Mode& mode) {
  if (mode != Mode::kGraph && mode != Mode::kPyNative) {
    Throw<ValueError>("{} must be graph (0) or PyNative (1), not {}", label,
                      static_cast<int>(mode));
  }
}

void CheckProfilingOptions(std::string_view label, std::string& json) {
  for (const std::string& key : ProfilingOptions(label, json).unknown_keys) {
    Log(Message("\"{}\" in {} is ignored: there is no such key", key, label));
  }
}

void CheckSeed(std::string_view label, int64_t& seed) {
  if (seed < -1) Throw<ValueError>("{} must be at least 0, or -1 for none, not {}", label, seed);
}

void CheckSteps(std::string_view label, std::string& text) {
  static_cast<void>(StepSet(label, text));
}

void CheckTarget(std::string_view label, std::string& target) {
  for (const std::string_view known : {kCpuTarget, kGpuTarget, kAscendTarget, kAutoTarget}) {
    if (Folded(target) == Folded(known)) {
      target = known;
      return;
    }
  }
  Throw<ValueError>("{} must be CPU, GPU, Ascend or auto, not \"{}\"", label, target);
}

void CheckTorch(std::string_view label, std::string& role) {
  const std::string name = Folded(role);
  if (name != "off" && name != "replace")
    Throw<ValueError>("{} must be off or replace, not \"{}\"", label, role);
  role = name;
}

void CheckTransport(std::string_view label, std::string& transport) {
  const std::string name = Folded(transport) == "socket" ? "sockets" : Folded(transport);
  if (name != kMpiTransport && name != kSocketTransport && name != "auto")
    Throw<ValueError>("{} must be mpi, sockets or auto, not \"{}\"", label, transport);
  transport = name;
}

std::optional<int64_t> ParseMemorySize(std::string_view label, std::string_view text) {
  if (Folded(text) == "unlimited") return std::nullopt;
  constexpr Unit kUnits[] = {{"mb", 0x1p20},  {"gb", 0x1p30},  {"tb", 0x1p40},
                             {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  const std::optional<double> bytes = ParseQuantity(text, kUnits);
  if (!bytes || !(*bytes >= 1 && *bytes < 0x1p62)) {
    Throw<ValueError>("{} must be a positive size such as 3GB or 512MB, or unlimited, not \"{}\"",
                      label, text);
  }
  return static_cast<int64_t>(*bytes);
}

std::optional<int64_t> MemoryCap(const Context& context) {
  return ParseMemorySize("variable_memory_max_size", context.variable_memory_max_size);
}

void CheckMemoryCapFitsTarget(const Context& context) {
  const std::optional<int64_t> cap = MemoryCap(context);
  if (!cap) return;
  if (const std::optional<int64_t> held = TargetBytes(context); held && *cap > *held) {
    Throw<ValueError>("variable_memory_max_size {} exceeds the {:.4g} GB that target {} holds",
                      context.variable_memory_max_size, static_cast<double>(*held) / kGigabyte,
                      context.device_target);
  }
}

}  // namespace rankwise::internal
