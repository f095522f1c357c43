#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "rankwise/api.h"
#include "rankwise/runtime/tensor.h"

namespace rankwise {

struct ReverseV2Options {
  std::optional<Location> location = std::nullopt;  // By default where the input is.
  Stream stream = {};
};

// `input` with the order along each of `axes` reversed. Negative axes count from the last.
RANKWISE_API Tensor ReverseV2(const ConstTensorView& input, const std::vector<int64_t>& axes,
                              const ReverseV2Options& options = {});

// The same into `output`, which must not overlap the input. It has the input's dtype, and either
// its shape or one dimension of its size.
RANKWISE_API void ReverseV2(const ConstTensorView& input, const std::vector<int64_t>& axes,
                            const TensorView& output, const ReverseV2Options& options = {});

}  // namespace rankwise
