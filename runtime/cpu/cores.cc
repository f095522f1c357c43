#include "runtime/cpu/cores.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <string>

#include "context/launcher.h"
#include "context/option_text.h"

namespace rankwise::internal {
namespace {

class AffinityMask {
 public:
  explicit AffinityMask(pid_t process) {
    if (sched_getaffinity(process, sizeof(bits_), bits_) != 0) CPU_ZERO_S(sizeof(bits_), bits_);
  }
  static constexpr int size() { return 8 * sizeof(bits_); }
  int count() const { return std::max(1, CPU_COUNT_S(sizeof(bits_), bits_)); }
  bool Has(int core) const { return CPU_ISSET_S(core, sizeof(bits_), bits_); }

 private:
  cpu_set_t bits_[8];  // The kernel refuses a mask with fewer bits than it has processors.
};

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
    limits.launcher_cores = AffinityMask(getppid()).count();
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

std::vector<int> OwnCores() {
  const AffinityMask mask(0);
  std::vector<int> cores;
  for (int core = 0; core < AffinityMask::size(); ++core) {
    if (mask.Has(core)) cores.push_back(core);
  }
  return cores;
}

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
  limits.own_cores = AffinityMask(0).count();
  return FairShare(limits);
}

bool HasCoreToSpare() {
  CoreLimits limits = ReadProcessLimits();
  limits.own_cores = AffinityMask(0).count();
  limits.requested.reset();
  return FairShare(limits) > 1;
}

}  // namespace rankwise::internal
