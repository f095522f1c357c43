#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <utility>

#include "rankwise/api.h"
#include "rankwise/runtime/tensor_view.h"

namespace rankwise {

namespace internal {
class GroupState;
}

struct TensorOptions {
  std::optional<Location> location = std::nullopt;  // By default the context's target.
  // GPU memory is allocated and freed in this stream's order. It must outlive the tensor.
  Stream stream = {};
};

// A view that owns its memory. Copies, slices and reshapes share it, and the last one frees it.
class RANKWISE_API Tensor : public TensorView {
 public:
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor& operator=(const Tensor&) = default;
  Tensor(Tensor&& other) noexcept { *this = std::move(other); }
  Tensor& operator=(Tensor&& other) noexcept {
    TensorView::operator=(std::exchange<TensorView>(other, {}));
    owner_ = std::move(other.owner_);
    return *this;
  }

  static Tensor Empty(const Shape& shape, DType dtype, const TensorOptions& options = {});
  static Tensor Zeros(const Shape& shape, DType dtype, const TensorOptions& options = {});
  // A copy of `values`.
  static Tensor From(const ConstTensorView& values, const TensorOptions& options = {});
  template <Element T>
  static Tensor From(std::initializer_list<T> values, const TensorOptions& options = {}) {
    return From(ConstTensorView(values), options);
  }

  Tensor Slice(int64_t begin, int64_t end) const { return {TensorView::Slice(begin, end), owner_}; }
  Tensor Reshape(const Shape& shape) const { return {TensorView::Reshape(shape), owner_}; }

 private:
  friend class internal::GroupState;
  Tensor(const TensorView& view, std::shared_ptr<internal::Storage> owner);

  std::shared_ptr<internal::Storage> owner_;
};

}  // namespace rankwise
