#pragma once

#include <cstdint>
#include <set>
#include <string_view>

// What a test that links rankwise_simulated can ask of the simulated GPU. See README.md.
namespace simulated_gpu {

struct Usage {
  std::set<int> touched_devices;  // By any thread, ever.
  int64_t kernel_launches = 0;    // Kernels that have run, not counting NCCL's.
  int64_t communicators_created = 0;

  // What has been created and not yet released:
  int64_t bytes = 0;
  int64_t allocations = 0;
  int64_t streams = 0;
  int64_t events = 0;
  int64_t graphs = 0;  // Executable ones included.
  int64_t communicators = 0;
};
Usage CurrentUsage();

// Replaces the rules of SIMULATED_GPU_FAIL. Calls are counted from now.
void SetFailures(std::string_view rules);

}  // namespace simulated_gpu
