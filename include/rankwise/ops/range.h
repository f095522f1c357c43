#pragma once

#include <cstdint>
#include <optional>

#include "rankwise/api.h"
#include "rankwise/ops/scalar.h"
#include "rankwise/runtime/tensor.h"

namespace rankwise {

struct RangeOptions {
  // int32, int64, float32 or float64. By default the output's, else that of the tensors among the
  // inputs, else the widest of the plain values'. Plain values are converted to it first.
  std::optional<DType> dtype = std::nullopt;
  // By default where the tensors among the inputs are, else the context's target.
  std::optional<Location> location = std::nullopt;
  std::optional<int64_t> maxlen = std::nullopt;  // A longer result is an error.
  Stream stream = {};
};

// start, start + delta, ... up to but not including `limit`. A last floating-point element that
// cannot be told from the limit is left out, so Range(0.0, 0.3, 0.1) has three.
RANKWISE_API Tensor Range(const Scalar& start, const Scalar& limit, const Scalar& delta,
                          const RangeOptions& options = {});

// The same into `output`, which must have RangeLength() elements.
RANKWISE_API void Range(const Scalar& start, const Scalar& limit, const Scalar& delta,
                        const TensorView& output, const RangeOptions& options = {});

RANKWISE_API int64_t RangeLength(const Scalar& start, const Scalar& limit, const Scalar& delta,
                                 const RangeOptions& options = {});

}  // namespace rankwise
