#include "rankwise/runtime/tensor_view.h"

#include <cstring>

#include "context/log.h"
#include "runtime/gpu.h"
#include "runtime/observe/recording.h"
#include "runtime/storage.h"

namespace rankwise {

using internal::Throw;

std::string_view Name(Location location) { return location == Location::kCpu ? "CPU" : "GPU"; }

ConstTensorView::ConstTensorView(const void* data, DType dtype, const Shape& shape,
                                 Location location)
    : data_(data), shape_(shape), dtype_(dtype), location_(location) {
  if (dtype > DType::kFloat64) Throw<TypeError>("{} is not a dtype", static_cast<int>(dtype));
  if (data == nullptr && size() > 0) {
    Throw<ValueError>("a view of shape {} cannot have a null pointer", shape.ToString());
  }
  if (reinterpret_cast<uintptr_t>(data) % SizeOf(dtype) != 0) {
    Throw<ValueError>("a view of {} must be aligned to {} bytes, but starts at {}", Name(dtype),
                      SizeOf(dtype), data);
  }
}

ConstTensorView ConstTensorView::Slice(int64_t begin, int64_t end) const {
  if (shape_.rank() == 0 || begin < 0 || begin > end || end > shape_[0]) {
    Throw<ValueError>("slice [{}, {}) does not lie in shape {}", begin, end, shape_.ToString());
  }
  std::array<int64_t, Shape::kMaxRank> dims = {};
  std::ranges::copy(shape_.dims(), dims.begin());
  dims[0] = end - begin;
  ConstTensorView slice = *this;
  slice.shape_ = Shape(std::span<const int64_t>(dims.data(), shape_.rank()));
  if (begin > 0) slice.data_ = static_cast<const std::byte*>(data_) + begin * (bytes() / shape_[0]);
  return slice;
}

ConstTensorView ConstTensorView::Reshape(const Shape& shape) const {
  if (shape.elements() != size()) {
    Throw<ValueError>("shape {} cannot become {}", shape_.ToString(), shape.ToString());
  }
  ConstTensorView reshaped = *this;
  reshaped.shape_ = shape;
  return reshaped;
}

void ConstTensorView::RequireDType(DType wanted) const {
  if (wanted != dtype_) Throw<TypeError>("the tensor holds {}, not {}", Name(dtype_), Name(wanted));
}

void ConstTensorView::CopyToHost(void* destination, Stream stream) const {
  Copy(*this, TensorView(destination, dtype_, shape_, Location::kCpu), stream);
}

bool Overlap(const ConstTensorView& a, const ConstTensorView& b) {
  const auto first = reinterpret_cast<uintptr_t>(a.data());
  const auto second = reinterpret_cast<uintptr_t>(b.data());
  return a.size() > 0 && b.size() > 0 && first < second + b.bytes() && second < first + a.bytes();
}

void internal::RequireAccess(const ConstTensorView& view) {
  if (view.storage() != nullptr) view.storage()->RequireAccess();
}

void Copy(const ConstTensorView& from, const TensorView& to, Stream stream) {
  if (from.dtype() != to.dtype()) {
    Throw<TypeError>("cannot copy {} to {}", Name(from.dtype()), Name(to.dtype()));
  }
  if (from.size() != to.size()) {
    Throw<ValueError>("cannot copy {} elements to {}", from.size(), to.size());
  }
  internal::RequireAccess(from);
  internal::RequireAccess(to);
  if (from.size() == 0 || from.data() == to.data()) return;
  if (Overlap(from, to)) Throw<ValueError>("cannot copy between views that overlap");
  const bool on_host = from.location() == Location::kCpu && to.location() == Location::kCpu;
  if (internal::Recording* recording = internal::Recording::Capturing()) {
    recording->RequireCaptured("Copy", on_host ? Location::kCpu : Location::kGpu, stream);
    recording->Keep(from);
    recording->Keep(to);
  }
  if (on_host) {
    std::memcpy(to.data(), from.data(), from.bytes());
  } else {
    internal::gpu::Copy(from, to, stream);
  }
}

}  // namespace rankwise
