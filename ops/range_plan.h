#pragma once

#include <cmath>
#include <cstdint>
#include <variant>

#include "rankwise/runtime/host_device.h"
#include "rankwise/runtime/tensor_view.h"

// Range's formulas, for the CPU and the GPU.
namespace rankwise::internal {

// Unsigned, so that the product may wrap on its way to an element that fits.
template <class Word>
struct IntegerSteps {
  using Element = Word;
  Word start;
  Word delta;

  RANKWISE_HOST_DEVICE Word operator()(int64_t index) const {
    return start + static_cast<Word>(index) * delta;
  }
};

template <class Float>
struct FloatSteps {
  using Element = Float;
  double start;
  double delta;

  RANKWISE_HOST_DEVICE Float operator()(int64_t index) const {
    return static_cast<Float>(fma(static_cast<double>(index), delta, start));
  }
};

using Steps = std::variant<IntegerSteps<uint32_t>, IntegerSteps<uint64_t>, FloatSteps<float>,
                           FloatSteps<double>>;

// The length of a range whose finite, non-zero delta leads from start to a different limit.
// Lengths above Shape::kMaxElements are not exact.
uint64_t CountSteps(int64_t start, int64_t limit, int64_t delta);
uint64_t CountSteps(float start, float limit, float delta);
uint64_t CountSteps(double start, double limit, double delta);

namespace cpu {
void WriteSteps(const Steps& steps, const TensorView& output);
}
namespace gpu {
void WriteSteps(const Steps& steps, const TensorView& output, Stream stream);
}

}  // namespace rankwise::internal
