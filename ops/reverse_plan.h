#pragma once

#include <cstdint>

#include "ops/divisor.h"
#include "rankwise/runtime/host_device.h"
#include "rankwise/runtime/tensor_view.h"

namespace rankwise::internal {

// Where each byte of ReverseV2's output comes from, for the CPU and the GPU.
//
// Neighbouring dimensions that are treated alike are merged, and listed innermost first. So
// dims[0] is a run of bytes that stay in order, the "unit"; dims[1] is reversed and makes a "row";
// and the rest alternate. Entries beyond `rank` have extent 1.
struct ReversePlan {
  struct Dim {
    Divisor extent;
    int64_t stride = 0;  // In the input, in bytes. Negative if reversed.
  };

  // The tensor's dimensions, the bytes of an element, and two that loops may look at.
  static constexpr int kDims = Shape::kMaxRank + 3;

  int rank = 0;
  int64_t origin = 0;  // The source of the output's first byte.
  Dim dims[kDims];

  RANKWISE_HOST_DEVICE int64_t extent(int dim) const { return dims[dim].extent.value(); }
  RANKWISE_HOST_DEVICE int64_t unit_bytes() const { return extent(0); }
  RANKWISE_HOST_DEVICE int64_t row_bytes() const { return extent(0) * extent(1); }

  // Where the output's byte `index` comes from. With `first_dim`, the index counts that dimension's
  // slices instead, and the result is for the slice's first byte.
  RANKWISE_HOST_DEVICE int64_t SourceOf(int64_t index, int first_dim = 0) const {
    int64_t source = origin;
#ifdef __CUDA_ARCH__
#pragma unroll 1  // The loop is short, and unrolling it would double the size of the kernels.
#endif
    for (int dim = first_dim; dim + 1 < rank; ++dim) {
      const int64_t outer = dims[dim].extent.Divide(index);
      source += (index - outer * extent(dim)) * dims[dim].stride;
      index = outer;
    }
    return source + index * dims[rank - 1].stride;
  }
};

// The views are not empty, and do not overlap.
namespace cpu {
void WriteReversed(const ReversePlan& plan, const ConstTensorView& input, const TensorView& output);
}
namespace gpu {
void WriteReversed(const ReversePlan& plan, const ConstTensorView& input, const TensorView& output,
                   Stream stream);
}

}  // namespace rankwise::internal
