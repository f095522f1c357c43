#include "ops/cuda/generate.cuh"
#include "ops/range_plan.h"
#include "runtime/cuda/device_storage.h"

namespace rankwise::internal::gpu {

void WriteSteps(const Steps& steps, const TensorView& output, Stream stream) {
  const auto launch = [&]<class Formula>(const Formula& formula) {
    auto* const elements = static_cast<typename Formula::Element*>(output.data());
    LaunchGenerate(formula, 0, elements, output.size(), stream);
  };
  Use(stream, [&] { std::visit(launch, steps); }, output);
}

}  // namespace rankwise::internal::gpu
