#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "rankwise/runtime/host_device.h"
#include "runtime/cuda/device.h"

// The one launcher. A kernel is a struct with `RANKWISE_HOST_DEVICE void operator()(int64_t)
// const`, whose threads never cooperate.
namespace rankwise::internal::gpu {

inline constexpr int kBlockThreads = 256;

template <class Body>
__global__ void __launch_bounds__(kBlockThreads)
    RunKernel(const __grid_constant__ Body body, int64_t threads) {
  const int64_t index = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (index < threads) body(index);
}

template <class Body>
inline const bool kPreloaded = PreloadKernel(reinterpret_cast<const void*>(&RunKernel<Body>));

// Runs body(0) to body(threads - 1) on `stream`, in no particular order. The GPU must be bound.
template <class Body>
void Launch(const Body& body, int64_t threads, Stream stream) {
  static_cast<void>(kPreloaded<Body>);
  if (threads == 0) return;  // CUDA refuses an empty grid.
  const int64_t blocks = (threads + kBlockThreads - 1) / kBlockThreads;
  if (blocks > INT32_MAX) ThrowCudaError(cudaErrorInvalidConfiguration, "launching a kernel");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(threads == 1 ? 1 : kBlockThreads);
  config.stream = stream.handle();
  Check(cudaLaunchKernelEx(&config, RunKernel<Body>, body, threads), "launching a kernel");
}

}  // namespace rankwise::internal::gpu
