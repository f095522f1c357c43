#include "rankwise/ops/range.h"

#include <algorithm>
#include <cmath>

#include "context/log.h"
#include "ops/arguments.h"
#include "ops/range_plan.h"
#include "runtime/observe/observation.h"

namespace rankwise {
namespace internal {
namespace {

constexpr std::string_view kRange = "Range";

struct Inputs {
  const Scalar& start;
  const Scalar& limit;
  const Scalar& delta;
};

struct Plan {
  DType dtype;
  int64_t length;
  Steps steps;
};

DType ChooseDType(const Inputs& inputs, std::optional<DType> dtype) {
  DType widest = DType::kInt32;
  for (const Scalar* input : {&inputs.start, &inputs.limit, &inputs.delta}) {
    const DType own = input->dtype();
    if (input->tensor() && !dtype) dtype = own;
    if (input->tensor() && own != *dtype) {
      Throw<TypeError>("Range: a tensor of {} cannot be an input of a range of {}", Name(own),
                       Name(*dtype));
    }
    const bool needs_int64 = SizeOf(own) == 8 || own == DType::kUInt32;
    widest = std::max(widest, IsFloating(own) ? own : needs_int64 ? DType::kInt64 : DType::kInt32);
  }
  return dtype.value_or(widest);
}

// Floating-point values are rounded to T. Integers must keep their value.
template <class T>
T Read(std::string_view name, const Scalar& scalar, Stream stream) {
  if (std::integral<T> && IsFloating(scalar.dtype())) {
    Throw<TypeError>("Range: {} is {}, but the range is of {}", name, Name(scalar.dtype()),
                     Name(kDTypeOf<T>));
  }
  const Scalar::Value value = ReadScalar(kRange, name, scalar, stream);
  if (!std::isfinite(value)) Throw<ValueError>("Range: {} must be finite, not {}", name, value);
  if (value < std::numeric_limits<T>::lowest() || value > std::numeric_limits<T>::max() ||
      (!IsFloating(scalar.dtype()) && static_cast<T>(value) != value)) {
    Throw<ValueError>("Range: {} ({:.20g}) does not fit {}", name, value, Name(kDTypeOf<T>));
  }
  return static_cast<T>(value);
}

template <class T>
Plan MakePlanOf(const Inputs& inputs, const RangeOptions& options) {
  const T start = Read<T>("start", inputs.start, options.stream);
  const T limit = Read<T>("limit", inputs.limit, options.stream);
  const T delta = Read<T>("delta", inputs.delta, options.stream);
  const auto refuse = [&](std::string_view reason) {
    Throw<RuntimeError>("Range({}, {}, {}): {}", start, limit, delta, reason);
  };
  if (delta == 0) refuse("delta cannot be equal to zero");
  if (delta > 0 && limit < start) refuse("delta cannot be positive when limit < start");
  if (delta < 0 && limit > start) refuse("delta cannot be negative when limit > start");

  using Counted = std::conditional_t<std::integral<T>, int64_t, T>;
  const uint64_t length =
      start == limit ? 0 : CountSteps(Counted{start}, Counted{limit}, Counted{delta});
  if (options.maxlen && std::cmp_greater(length, *options.maxlen)) {
    refuse(
        fmt::format("the number of elements in the output exceeds maxlen ({})", *options.maxlen));
  }
  if (length > Shape::kMaxElements) refuse("a tensor cannot hold more than 2^59 elements");

  Plan plan{.dtype = kDTypeOf<T>, .length = static_cast<int64_t>(length), .steps = {}};
  if constexpr (std::integral<T>) {
    using Word = std::make_unsigned_t<T>;
    plan.steps = IntegerSteps<Word>{static_cast<Word>(start), static_cast<Word>(delta)};
  } else {
    plan.steps = FloatSteps<T>{start, delta};
  }
  return plan;
}

Plan MakePlan(const Inputs& inputs, std::optional<DType> asked, const RangeOptions& options) {
  if (options.maxlen && *options.maxlen <= 0) {
    Throw<ValueError>("Range: maxlen must be positive, not {}", *options.maxlen);
  }
  switch (const DType dtype = ChooseDType(inputs, asked)) {
    case DType::kInt32:
      return MakePlanOf<int32_t>(inputs, options);
    case DType::kInt64:
      return MakePlanOf<int64_t>(inputs, options);
    case DType::kFloat32:
      return MakePlanOf<float>(inputs, options);
    case DType::kFloat64:
      return MakePlanOf<double>(inputs, options);
    default:
      Throw<TypeError>("Range takes int32, int64, float32 or float64, not {}", Name(dtype));
  }
}

void Run(const Plan& plan, const TensorView& output, Stream stream) {
  if (plan.length == 0) return;
  RunOp(kRange, nullptr, output, stream, [&] {
    if (output.location() == Location::kCpu) {
      cpu::WriteSteps(plan.steps, output);
    } else {
      gpu::WriteSteps(plan.steps, output, stream);
    }
  });
}

}  // namespace
}  // namespace internal

Tensor Range(const Scalar& start, const Scalar& limit, const Scalar& delta,
             const RangeOptions& options) {
  const auto plan = internal::MakePlan({start, limit, delta}, options.dtype, options);
  const Location location = internal::OutputLocation(options.location, {&start, &limit, &delta});
  Tensor output = Tensor::Empty(Shape::Flat(plan.length), plan.dtype,
                                {.location = location, .stream = options.stream});
  internal::Run(plan, output, options.stream);
  return output;
}

void Range(const Scalar& start, const Scalar& limit, const Scalar& delta, const TensorView& output,
           const RangeOptions& options) {
  internal::CheckOutputOptions(internal::kRange, output, options.dtype, options.location);
  const auto plan = internal::MakePlan({start, limit, delta}, output.dtype(), options);
  internal::CheckOutputSize(internal::kRange, output, plan.length);
  internal::Run(plan, output, options.stream);
}

int64_t RangeLength(const Scalar& start, const Scalar& limit, const Scalar& delta,
                    const RangeOptions& options) {
  return internal::MakePlan({start, limit, delta}, options.dtype, options).length;
}

}  // namespace rankwise
