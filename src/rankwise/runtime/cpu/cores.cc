#include "rankwise/runtime/cpu/cores.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <string>

#include "rankwise/context/launcher.h"
#include "rankwise/context/option_text.h"

namespace rankwise::internal {
namespace {

int CoresInMask(pid_t process) {
  cpu_set_t mask[8];  // The kernel refuses a mask with fewer bits than it has processors.
  return sched_getaffinity(process, sizeof(mask), mask) == 0 ? CPU_COUNT_S(sizeof(mask), mask) : 1;
}

std::optional<int> Positive(std::string_view text) {
  const std::optional<int64_t> value = ParseInteger(text);
  if (!value || *value <= 0 || *value > INT_MAX) return std::nullopt;
  return static_cast<int>(*value);
}

CoreLimits ReadProcessLimits() {
  CoreLimits limits;
  if (const std::optional<Launcher> launcher = FindLauncher()) {
    // A launcher that does not say how many ranks are here may have put them all here.
    limits.local_ranks = std::max(1, launcher->local_size.value_or(launcher->size.value_or(1)));
    limits.launcher_cores = CoresInMask(getppid());
  }
  std::string quota;
  std::getline(std::ifstream("/sys/fs/cgroup/cpu.max"), quota);
  limits.quota = ParseCpuQuota(quota);
  if (const char* variable = std::getenv("OMP_NUM_THREADS")) {
    const std::string_view levels = variable;  // The outermost level comes first.
    limits.requested = Positive(levels.substr(0, levels.find(',')));
  }
  return limits;
}

}  // namespace

int FairShare(const CoreLimits& limits) {
  const int shared =
      std::min(std::max(limits.launcher_cores, limits.own_cores), limits.quota.value_or(INT_MAX));
  const int share = limits.requested.value_or(shared / limits.local_ranks);
  return std::clamp(share, 1, limits.own_cores);
}

std::optional<int> ParseCpuQuota(std::string_view text) {
  const size_t space = text.find(' ');
  if (space == std::string_view::npos) return std::nullopt;
  const std::optional<int> time = Positive(text.substr(0, space));
  const std::optional<int> period = Positive(text.substr(space + 1));
  if (!time || !period) return std::nullopt;
  return std::max(1, *time / *period);
}

int UsableCores() {
  thread_local CoreLimits limits = ReadProcessLimits();
  limits.own_cores = CoresInMask(0);
  return FairShare(limits);
}

}  // namespace rankwise::internal
