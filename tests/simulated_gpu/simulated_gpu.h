#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

// What a test that links rankwise_simulated can ask of the simulated GPU. See README.md.
namespace simulated_gpu {

// A communicator of the simulated NCCL. What its config left undefined is empty or 0.
struct CommunicatorInfo {
  int64_t number = 0;  // In the order of creation, from 1.
  std::string name = {};
  int size = 0;
  int min_ctas = 0;
  int max_ctas = 0;
};

struct Usage {
  std::set<int> touched_devices;      // By any thread, ever.
  int64_t kernel_launches = 0;        // Kernels that have run, not counting NCCL's.
  int64_t communicators_created = 0;  // Those from splits included.
  int64_t splits = 0;                 // Calls of ncclCommSplit, with or without a colour.
  int64_t peak_device_bytes = 0;

  // What has been created and not yet released:
  int64_t bytes = 0;
  int64_t device_bytes = 0;  // The part of `bytes` that is not pinned host memory.
  int64_t nccl_bytes = 0;    // The part that came from ncclMemAlloc.
  int64_t registrations = 0;
  int64_t allocations = 0;
  int64_t streams = 0;
  int64_t events = 0;
  int64_t graphs = 0;  // Executable ones included.
  int64_t communicators = 0;
  std::vector<CommunicatorInfo> live_communicators;
};
Usage CurrentUsage();

// Makes `peak_device_bytes` start again from what is allocated now.
void ResetPeak();

// Replaces the rules of SIMULATED_GPU_FAIL. Calls are counted from now.
void SetFailures(std::string_view rules);

}  // namespace simulated_gpu
