#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "kernels.h"

namespace fashion_mnist {
namespace {

constexpr int kBlockThreads = 128;

template <class Body>
__global__ void RunThreads(Body body, int64_t threads) {
  const int64_t index = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (index < threads) body(index);
}

template <class Body>
cudaError_t Launch(const Body& body, int64_t threads, rw::Stream stream) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>((threads + kBlockThreads - 1) / kBlockThreads));
  config.blockDim = dim3(kBlockThreads);
  config.stream = stream.handle();
  return cudaLaunchKernelEx(&config, RunThreads<Body>, body, threads);
}

}  // namespace

void LaunchOnGpu(const Kernel& kernel, int64_t threads, rw::Stream stream) {
  if (threads == 0) return;  // CUDA refuses an empty grid.
  const cudaError_t status =
      std::visit([&](const auto& body) { return Launch(body, threads, stream); }, kernel);
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("cannot launch a kernel: ") + cudaGetErrorString(status));
  }
}

}  // namespace fashion_mnist
