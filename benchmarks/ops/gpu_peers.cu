#include <thrust/execution_policy.h>
#include <thrust/random.h>
#include <thrust/sequence.h>
#include <thrust/shuffle.h>

#include "gpu_peers.h"
#include "rankwise/runtime/tensor.h"
#include "runtime/cuda/device.h"

namespace rankwise::bench {
namespace {

using internal::gpu::Check;

// Gives Thrust its best case: scratch memory that is allocated once.
class CachedScratch {
 public:
  using value_type = char;

  char* allocate(std::ptrdiff_t bytes) {
    Tensor& block = blocks_.at(in_use_++);
    if (block.size() < bytes) block = Tensor::Empty({bytes}, DType::kUInt8);
    return static_cast<char*>(block.data());
  }
  void deallocate(char* /*block*/, size_t /*bytes*/) { --in_use_; }  // Last in, first out.

 private:
  std::array<Tensor, 4> blocks_;
  int in_use_ = 0;
};

}  // namespace

void GpuFill(void* output, int64_t bytes) { Check(cudaMemsetAsync(output, 1, bytes), "a fill"); }

void GpuCopy(const void* input, void* output, int64_t bytes) {
  Check(cudaMemcpyAsync(output, input, bytes, cudaMemcpyDeviceToDevice), "a copy");
}

void ThrustShuffle(int64_t* output, int64_t n, uint64_t seed) {
  static CachedScratch& scratch = *new CachedScratch;
  const auto policy = thrust::cuda::par_nosync(scratch);
  thrust::sequence(policy, output, output + n);
  thrust::shuffle(policy, output, output + n, thrust::default_random_engine(seed));
}

}  // namespace rankwise::bench
