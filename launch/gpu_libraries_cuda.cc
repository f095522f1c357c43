#include <cuda_runtime_api.h>
#include <fmt/core.h>
#include <nccl.h>

#include "launch/gpu_libraries.h"

namespace rankwise::launch {

std::optional<GpuLibraries> FindGpuLibraries() {
  const auto cuda_text = [](int code) {
    return fmt::format("{}.{}", code / 1000, code % 1000 / 10);
  };
  int runtime = 0;
  if (cudaRuntimeGetVersion(&runtime) != cudaSuccess) runtime = CUDART_VERSION;  // With no driver.
  int driver = 0;
  cudaDriverGetVersion(&driver);
  int nccl = 0;
  ncclGetVersion(&nccl);
  return GpuLibraries{cuda_text(runtime), driver == 0 ? "" : cuda_text(driver),
                      fmt::format("{}.{}.{}", nccl / 10000, nccl % 10000 / 100, nccl % 100)};
}

}  // namespace rankwise::launch
