#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <string_view>
#include <type_traits>
#include <vector>

#include "rankwise/api.h"
#include "rankwise/runtime/dtype.h"
#include "rankwise/runtime/shape.h"
#include "rankwise/runtime/stream.h"

namespace rankwise {
namespace internal {
class Storage;
}

// Where a tensor's memory is. A process has one GPU.
enum class Location : uint8_t { kCpu, kGpu };
RANKWISE_API std::string_view Name(Location location);

// Host memory that can stand for a one-dimensional tensor.
template <class R>
concept ElementRange = std::ranges::contiguous_range<R> && std::ranges::sized_range<R> &&
                       Element<std::ranges::range_value_t<R>>;

template <class R>
concept MutableElementRange =
    ElementRange<R> && !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<R>>>;

// Borrowed, dense, read-only elements.
class RANKWISE_API ConstTensorView {
 public:
  ConstTensorView() = default;  // Empty, for an argument that this rank does not need.
  ConstTensorView(const void* data, DType dtype, const Shape& shape, Location location);
  template <Element T>
  ConstTensorView(const T* data, const Shape& shape, Location location = Location::kCpu)
      : ConstTensorView(data, kDTypeOf<T>, shape, location) {}
  template <ElementRange R>
  ConstTensorView(const R& range)
      : data_(std::ranges::data(range)),
        shape_(Shape::Flat(std::ranges::ssize(range))),
        dtype_(kDTypeOf<std::ranges::range_value_t<R>>) {}

  const void* data() const { return data_; }
  template <Element T>
  const T* data() const {
    RequireDType(kDTypeOf<T>);
    return static_cast<const T*>(data_);
  }
  DType dtype() const { return dtype_; }
  Location location() const { return location_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return shape_.elements(); }
  int64_t bytes() const { return size() * SizeOf(dtype_); }

  // Indices [begin, end) of the first dimension.
  ConstTensorView Slice(int64_t begin, int64_t end) const;
  ConstTensorView Reshape(const Shape& shape) const;

  // Copies to the host, once `stream` and Rankwise's earlier work on this tensor have finished.
  template <Element T>
  std::vector<T> ToVector(Stream stream = {}) const {
    RequireDType(kDTypeOf<T>);
    // std::vector<bool> has no bytes to copy into.
    std::vector<std::conditional_t<std::same_as<T, bool>, uint8_t, T>> values(size());
    CopyToHost(values.data(), stream);
    if constexpr (std::same_as<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  // The allocation behind a view of a Tensor; null for the caller's own memory.
  internal::Storage* storage() const { return storage_; }

 private:
  friend class Tensor;
  void RequireDType(DType wanted) const;
  void CopyToHost(void* destination, Stream stream) const;

  const void* data_ = nullptr;
  internal::Storage* storage_ = nullptr;
  Shape shape_ = Shape::Flat(0);
  DType dtype_ = DType::kFloat32;
  Location location_ = Location::kCpu;
};

// Borrowed, dense, writable elements.
class RANKWISE_API TensorView : public ConstTensorView {
 public:
  TensorView() = default;
  TensorView(void* data, DType dtype, const Shape& shape, Location location)
      : ConstTensorView(data, dtype, shape, location) {}
  template <Element T>
  TensorView(T* data, const Shape& shape, Location location = Location::kCpu)
      : ConstTensorView(data, shape, location) {}
  // A temporary container is refused: what was written to it would be lost.
  template <MutableElementRange R>
    requires std::ranges::borrowed_range<R>
  TensorView(R&& range)
      : ConstTensorView(range) {}  // NOLINT(bugprone-forwarding-reference-overload)

  void* data() const { return const_cast<void*>(ConstTensorView::data()); }
  template <Element T>
  T* data() const {
    return const_cast<T*>(ConstTensorView::data<T>());
  }
  TensorView Slice(int64_t begin, int64_t end) const {
    return TensorView(ConstTensorView::Slice(begin, end));
  }
  TensorView Reshape(const Shape& shape) const {
    return TensorView(ConstTensorView::Reshape(shape));
  }

 private:
  explicit TensorView(const ConstTensorView& writable) : ConstTensorView(writable) {}
};

// Whether two views share a byte.
RANKWISE_API bool Overlap(const ConstTensorView& a, const ConstTensorView& b);

// Copies between views of one dtype and size, wherever they are. Host memory is free to use on
// return; a copy within the GPU is only ordered on `stream`.
RANKWISE_API void Copy(const ConstTensorView& from, const TensorView& to, Stream stream = {});

}  // namespace rankwise
