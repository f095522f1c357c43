#include "ops/arguments.h"

#include "context/log.h"
#include "runtime/storage.h"
#include "runtime/target.h"
#include "runtime/visit_dtype.h"

namespace rankwise::internal {

Scalar::Value ReadScalar(std::string_view op, std::string_view name, const Scalar& scalar,
                         Stream stream) {
  if (!scalar.tensor()) return scalar.plain_value();
  const ConstTensorView& tensor = *scalar.tensor();
  if (tensor.size() != 1) {
    Throw<ValueError>("{}: {} must have one element, but has shape {}", op, name,
                      tensor.shape().ToString());
  }
  if (tensor.location() == Location::kGpu && gpu::IsCapturing(stream)) {
    Throw<RuntimeError>("{}: {} cannot be read from the GPU during a capture; pass a plain value",
                        op, name);
  }
  return VisitDType(tensor.dtype(), [&]<class T>(T value) -> Scalar::Value {
    Copy(tensor, TensorView(&value, Shape()), stream);
    if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else {
      return static_cast<float>(value);
    }
  });
}

bool Fits(Scalar::Value value, DType dtype) {
  return VisitDType(dtype, [value]<class T>(T) {
    if constexpr (std::integral<T>) {
      return value >= std::numeric_limits<T>::min() && value <= std::numeric_limits<T>::max();
    } else {
      return false;
    }
  });
}

Location OutputLocation(std::optional<Location> asked,
                        std::initializer_list<const Scalar*> inputs) {
  if (asked) return *asked;
  std::optional<Location> found;
  for (const Scalar* input : inputs) {
    if (input->tensor() && found != Location::kGpu) found = input->tensor()->location();
  }
  return found ? *found : TargetLocation();
}

void CheckOutputOptions(std::string_view op, const TensorView& output, std::optional<DType> dtype,
                        std::optional<Location> location) {
  RequireAccess(output);
  if (dtype && *dtype != output.dtype()) {
    Throw<TypeError>("{}: the output holds {}, not {}", op, Name(output.dtype()), Name(*dtype));
  }
  if (location && *location != output.location()) {
    Throw<ValueError>("{}: the output is on the {}, but location asks for the {}", op,
                      Name(output.location()), Name(*location));
  }
}

void CheckOutputSize(std::string_view op, const TensorView& output, int64_t size) {
  if (output.size() != size) {
    Throw<ValueError>("{}: the result has {} elements, but the output has {}", op, size,
                      output.size());
  }
}

}  // namespace rankwise::internal
