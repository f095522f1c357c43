#include "rankwise/runtime/tensor.h"

#include <cstring>

#include "runtime/gpu.h"
#include "runtime/observe/recording.h"
#include "runtime/storage.h"
#include "runtime/target.h"

namespace rankwise {

Tensor::Tensor(const TensorView& view, std::shared_ptr<internal::Storage> owner)
    : TensorView(view), owner_(std::move(owner)) {
  storage_ = owner_.get();
}

Tensor Tensor::Empty(const Shape& shape, DType dtype, const TensorOptions& options) {
  const Location location = options.location ? *options.location : internal::TargetLocation();
  const TensorView nothing(nullptr, dtype, Shape::Flat(0), location);  // Checks the dtype.
  const int64_t bytes = shape.elements() * SizeOf(nothing.dtype());
  std::shared_ptr<internal::Storage> storage = location == Location::kCpu
                                                   ? internal::AllocateOnHost(bytes)
                                                   : internal::gpu::Allocate(bytes, options.stream);
  const TensorView view(storage->data(), dtype, shape, location);
  return {view, std::move(storage)};
}

Tensor Tensor::Zeros(const Shape& shape, DType dtype, const TensorOptions& options) {
  internal::Recording* const recording = internal::Recording::Capturing();
  if (recording != nullptr) {
    recording->RequireCaptured("Tensor::Zeros", options.location.value_or(Location::kGpu),
                               options.stream);
  }
  Tensor tensor = Empty(shape, dtype, options);
  if (tensor.size() == 0) return tensor;
  if (recording != nullptr) recording->Keep(tensor);
  if (tensor.location() == Location::kCpu) {
    std::memset(tensor.data(), 0, tensor.bytes());
  } else {
    internal::gpu::Zero(tensor, options.stream);
  }
  return tensor;
}

Tensor Tensor::From(const ConstTensorView& values, const TensorOptions& options) {
  Tensor tensor = Empty(values.shape(), values.dtype(), options);
  Copy(values, tensor, options.stream);
  return tensor;
}

}  // namespace rankwise
