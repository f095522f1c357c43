#pragma once

// Comes before a .cu file, so that the host's compiler can build it for the simulated GPU.

#include <cuda_runtime.h>

#include <cmath>
#include <functional>
#include <tuple>
#include <utility>

#undef __global__
#undef __grid_constant__
#undef __launch_bounds__
#undef __shared__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static_assert(false, "simulated threads cannot cooperate");
#define cudaLaunchKernelEx ::simulated_gpu::LaunchKernel

[[gnu::tls_model("initial-exec")]] extern __thread uint3 blockDim, blockIdx, gridDim, threadIdx;

// A process's simulated threads run one after another.
template <class T>
T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}

// Abandons the kernel, which starts again a little later. So the kernel must have one thread, and
// must change nothing before its last sleep.
void __nanosleep(unsigned nanoseconds);

namespace simulated_gpu {

cudaError_t LaunchThreads(const cudaLaunchConfig_t& config, size_t parameter_bytes,
                          std::function<void()> thread);

template <class... Parameters, class... Arguments>
cudaError_t LaunchKernel(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                         Arguments&&... arguments) {
  const std::tuple<Parameters...> copies(std::forward<Arguments>(arguments)...);
  return LaunchThreads(*config, (sizeof(Parameters) + ... + 0),
                       [kernel, copies] { std::apply(kernel, copies); });
}

}  // namespace simulated_gpu
