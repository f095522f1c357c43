#pragma once

#include <concepts>
#include <limits>
#include <optional>

#include "rankwise/runtime/tensor_view.h"

namespace rankwise {

// A scalar input of an op: a plain number, or a borrowed tensor of one element. The op reads a
// tensor on the GPU by waiting for its stream.
class Scalar {
 public:
  // Holds every value of every dtype exactly.
  using Value = long double;
  static_assert(std::numeric_limits<Value>::digits >= 64);

  template <Element T>
    requires(std::is_arithmetic_v<T> && !std::same_as<T, bool>)
  Scalar(T value) : value_(value), dtype_(kDTypeOf<T>) {}
  Scalar(const ConstTensorView& tensor) : tensor_(tensor), dtype_(tensor.dtype()) {}

  DType dtype() const { return dtype_; }
  const std::optional<ConstTensorView>& tensor() const { return tensor_; }
  Value plain_value() const { return value_; }

 private:
  Value value_ = 0;
  std::optional<ConstTensorView> tensor_;
  DType dtype_;
};

}  // namespace rankwise
