// Runs a kernel's threads over its grid.

#include <numeric>

#include "tests/simulated_gpu/kernel_prelude.h"
#include "tests/simulated_gpu/memory.h"
#include "tests/simulated_gpu/streams.h"

__thread uint3 blockDim, blockIdx, gridDim, threadIdx;

void __nanosleep(unsigned /*nanoseconds*/) {
  if (gridDim.x * gridDim.y * gridDim.z * blockDim.x * blockDim.y * blockDim.z != 1) {
    simulated_gpu::Die("only a kernel of one thread can sleep");
  }
  throw simulated_gpu::StillWaiting();
}

namespace simulated_gpu {
namespace {

constexpr size_t kMaxParameterBytes = 4096;

uint64_t Volume(dim3 size) { return uint64_t{size.x} * size.y * size.z; }

bool Fits(dim3 size, dim3 limit) {
  return Volume(size) > 0 && size.x <= limit.x && size.y <= limit.y && size.z <= limit.z;
}

// Visits each point of a box once, from a random start and with a random stride.
class Shuffle {
 public:
  explicit Shuffle(dim3 size)
      : size_(size), start_(Random() % Volume(size)), stride_(Random() % Volume(size)) {
    while (std::gcd(stride_, Volume(size)) != 1) ++stride_;
  }

  template <class Visit>
  void ForEach(const Visit& visit) const {
    const uint64_t volume = Volume(size_);
    for (uint64_t left = volume, i = start_; left > 0; --left) {
      visit(make_uint3(i % size_.x, i / size_.x % size_.y, i / size_.x / size_.y));
      i = (i + stride_) % volume;
    }
  }

 private:
  dim3 size_;
  uint64_t start_;
  uint64_t stride_;
};

void RunGrid(dim3 grid, dim3 block, const std::function<void()>& thread) {
  const Shuffle blocks(grid);
  std::vector<uint3> threads;
  Shuffle(block).ForEach([&](uint3 index) { threads.push_back(index); });
  {
    const Unlocked unlocked;
    const DeviceAccess access;
    gridDim = grid;
    blockDim = block;
    blocks.ForEach([&](uint3 block_index) {
      blockIdx = block_index;
      for (const uint3& thread_index : threads) {
        threadIdx = thread_index;
        thread();
      }
    });
  }
  CheckAllCanaries();
  ++The<Usage>().kernel_launches;
}

}  // namespace

cudaError_t LaunchThreads(const cudaLaunchConfig_t& config, size_t parameter_bytes,
                          std::function<void()> thread) {
  return CudaCall("cudaLaunchKernelEx", [&] {
    const dim3 grid = config.gridDim;
    const dim3 block = config.blockDim;
    Require(Fits(grid, {INT32_MAX, 65535, 65535}) && Fits(block, {1024, 1024, 64}) &&
                Volume(block) <= 1024,
            cudaErrorInvalidConfiguration);
    Require(parameter_bytes <= kMaxParameterBytes, cudaErrorInvalidValue);
    const StreamPtr stream = FindStream(config.stream);
    Require(stream->device == UseCurrentDevice(), cudaErrorInvalidResourceHandle);
    Enqueue(*stream, {.run = [=, thread = std::move(thread)] { RunGrid(grid, block, thread); }});
  });
}

extern "C" cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  return CudaCall(__func__, [&] {
    Require(kernel != nullptr, cudaErrorInvalidDeviceFunction);
    *attributes = {};
    attributes->maxThreadsPerBlock = 1024;
    attributes->ptxVersion = attributes->binaryVersion = 80;
  });
}

}  // namespace simulated_gpu
