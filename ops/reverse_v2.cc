#include "rankwise/ops/reverse_v2.h"

#include <fmt/format.h>

#include <bitset>

#include "context/log.h"
#include "ops/arguments.h"
#include "ops/reverse_plan.h"
#include "runtime/observe/observation.h"
#include "runtime/storage.h"

namespace rankwise {
namespace internal {
namespace {

using AxisSet = std::bitset<Shape::kMaxRank>;

AxisSet CheckAxes(const Shape& shape, const std::vector<int64_t>& axes) {
  const int rank = shape.rank();
  AxisSet reversed;
  for (const int64_t axis : axes) {
    if (axis < -rank || axis >= rank) {
      Throw<ValueError>("ReverseV2: 'axis' {} is outside [{}, {}) for shape {}", axis, -rank, rank,
                        shape.ToString());
    }
    const int64_t dim = axis < 0 ? axis + rank : axis;
    if (reversed[dim]) {
      Throw<ValueError>(
          "ReverseV2: 'axis' cannot contain duplicate dimensions, but [{}] names dimension {} "
          "twice",
          fmt::join(axes, ", "), dim);
    }
    reversed.set(dim);
  }
  return reversed;
}

ReversePlan MakePlan(const ConstTensorView& input, AxisSet reversed) {
  int64_t extents[Shape::kMaxRank + 1] = {SizeOf(input.dtype())};
  int last = 0;  // Odd entries are reversed.
  for (int axis = input.shape().rank() - 1; axis >= 0; --axis) {
    if (input.shape()[axis] == 1) continue;
    if (reversed[axis] != (last % 2 == 1)) extents[++last] = 1;
    extents[last] *= input.shape()[axis];
  }
  ReversePlan plan;
  plan.rank = last + 1;
  int64_t stride = 1;
  for (int dim = 0; dim < plan.rank; ++dim) {
    plan.dims[dim] = {Divisor(extents[dim]), dim % 2 == 1 ? -stride : stride};
    if (dim % 2 == 1) plan.origin += (extents[dim] - 1) * stride;
    stride *= extents[dim];
  }
  return plan;
}

void Compute(const ConstTensorView& input, AxisSet reversed, const TensorView& output,
             Stream stream) {
  if (input.location() != output.location()) {
    const Tensor beside_input = Tensor::Empty(input.shape(), input.dtype(),
                                              {.location = input.location(), .stream = stream});
    Compute(input, reversed, beside_input, stream);
    Copy(beside_input, output, stream);
  } else if (input.location() == Location::kCpu) {
    cpu::WriteReversed(MakePlan(input, reversed), input, output);
  } else {
    gpu::WriteReversed(MakePlan(input, reversed), input, output, stream);
  }
}

void Run(const ConstTensorView& input, AxisSet reversed, const TensorView& output, Stream stream) {
  if (input.size() == 0) return;
  RunOp("ReverseV2", &input, output, stream, [&] { Compute(input, reversed, output, stream); });
}

}  // namespace
}  // namespace internal

Tensor ReverseV2(const ConstTensorView& input, const std::vector<int64_t>& axes,
                 const ReverseV2Options& options) {
  internal::RequireAccess(input);
  const internal::AxisSet reversed = internal::CheckAxes(input.shape(), axes);
  Tensor output = Tensor::Empty(
      input.shape(), input.dtype(),
      {.location = options.location.value_or(input.location()), .stream = options.stream});
  internal::Run(input, reversed, output, options.stream);
  return output;
}

void ReverseV2(const ConstTensorView& input, const std::vector<int64_t>& axes,
               const TensorView& output, const ReverseV2Options& options) {
  internal::RequireAccess(input);
  const internal::AxisSet reversed = internal::CheckAxes(input.shape(), axes);
  internal::CheckOutputOptions("ReverseV2", output, input.dtype(), options.location);
  if (output.shape() != input.shape() && output.shape() != Shape::Flat(input.size())) {
    internal::Throw<ValueError>("ReverseV2: the input has shape {}, but the output has {}",
                                input.shape().ToString(), output.shape().ToString());
  }
  if (Overlap(input, output)) {
    internal::Throw<ValueError>("ReverseV2: the output cannot overlap the input");
  }
  internal::Run(input, reversed, output, options.stream);
}

}  // namespace rankwise
