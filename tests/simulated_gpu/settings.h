#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The machine that the environment describes, and the failures that it asks for.
namespace simulated_gpu {

struct Gpu {
  int slot = 0;  // Its place in the host, whatever is visible.
  std::array<uint8_t, 16> uuid = {};
};

struct Settings {
  std::vector<Gpu> gpus;  // The visible ones.
  int installed_gpus = 0;
  cudaError_t driver_error = cudaSuccess;
  int driver_version = CUDART_VERSION;
  int nccl_version = 0;
  int major = 8;  // Of the compute capability.
  bool fabric = false;
  bool exclusive = false;
  bool allow_several = false;
  bool allow_host_access = false;
  int64_t memory_bytes = 0;
  int64_t max_delay_us = 0;
  int64_t nccl_delay_us = 0;
  uint64_t seed = 0;
  std::string mismatch;
};

// Read at the first call.
const Settings& TheSettings();

std::string Variable(const char* name, std::string_view fallback = "");
std::string HostName();

inline constexpr int kAsyncFailure = -1;

// Counts a call, with the lock held. Returns the error code that it must give, 0 for none, or
// kAsyncFailure. Never returns if the call must hang.
int InjectedFailure(std::string_view call, int default_code);

}  // namespace simulated_gpu
