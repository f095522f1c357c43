#pragma once

#include <optional>
#include <string>

namespace rankwise::launch {

// The versions that this process has loaded.
struct GpuLibraries {
  std::string cuda_runtime;
  std::string cuda_driver;  // The newest CUDA that the driver supports; empty with no driver.
  std::string nccl;
};

// Nothing in a CPU-only build.
std::optional<GpuLibraries> FindGpuLibraries();

}  // namespace rankwise::launch
