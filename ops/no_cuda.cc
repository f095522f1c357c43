#include "ops/arguments.h"
#include "ops/randperm_plan.h"
#include "ops/range_plan.h"
#include "ops/reverse_plan.h"
#include "runtime/gpu.h"

// In a CPU-only build, Bind() throws the error that explains it.
namespace rankwise::internal::gpu {

bool IsCapturing(Stream /*stream*/) { return false; }
void WriteSteps(const Steps& /*steps*/, const TensorView& /*output*/, Stream /*stream*/) { Bind(); }
void WritePermutation(const RandpermPlan& /*plan*/, const TensorView& /*output*/,
                      Stream /*stream*/) {
  Bind();
}
void WriteReversed(const ReversePlan& /*plan*/, const ConstTensorView& /*input*/,
                   const TensorView& /*output*/, Stream /*stream*/) {
  Bind();
}

}  // namespace rankwise::internal::gpu
