#include "ops/cuda/generate.cuh"
#include "ops/randperm_plan.h"
#include "runtime/cuda/device_storage.h"

namespace rankwise::internal::gpu {
namespace {

struct Padding {
  uint64_t value;
  RANKWISE_HOST_DEVICE uint64_t operator()(int64_t /*index*/) const { return value; }
};

}  // namespace

// Keys and table travel in the kernel's arguments, so nothing is copied or allocated.
void WritePermutation(const RandpermPlan& plan, const TensorView& output, Stream stream) {
  const auto launch = [&]<class T>(const auto& formula, T) {
    T* const elements = static_cast<T*>(output.data());
    LaunchGenerate(formula, plan.begin, elements, plan.count, stream);
    LaunchGenerate(Padding{plan.pad}, 0, elements + plan.count, output.size() - plan.count, stream);
  };
  Use(stream, [&] { VisitFormula(plan.permutation, output.dtype(), launch); }, output);
}

}  // namespace rankwise::internal::gpu
