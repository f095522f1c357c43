#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace rankwise::internal {

// The cores in the calling thread's affinity mask.
std::vector<int> OwnCores();

// What limits the threads of one rank.
struct CoreLimits {
  int own_cores = 1;       // In the calling thread's affinity mask.
  int launcher_cores = 1;  // In the mask of the process that started the host's ranks.
  int local_ranks = 1;
  std::optional<int> quota = std::nullopt;      // The container's processor time, in cores.
  std::optional<int> requested = std::nullopt;  // OMP_NUM_THREADS.
};

// The rank's share of what the host's ranks have together, within its own mask. At least 1.
int FairShare(const CoreLimits& limits);

// The whole cores in the text of a cgroup's cpu.max, such as "250000 100000".
std::optional<int> ParseCpuQuota(std::string_view text);

// FairShare for the calling thread, whose mask is read at every call.
int UsableCores();

// Whether the rank's share is more than one core, however many of them it is to use for its ops.
bool HasCoreToSpare();

}  // namespace rankwise::internal
