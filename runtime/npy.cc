#include "rankwise/runtime/npy.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>

#include "context/log.h"
#include "runtime/files/npy_header.h"
#include "runtime/files/tensor_bytes.h"
#include "runtime/target.h"

namespace rankwise {
namespace internal {
namespace {

// Reads the elements that are not stored as a tensor holds them.
Tensor ReadRearranged(const File& file, const NpyHeader& header, DType dtype) {
  const Shape& shape = header.shape;
  const int64_t width = SizeOf(header.dtype);
  std::vector<uint64_t> room((shape.elements() * width + 7) / 8);
  ReadElements(file, header.data_offset, {room.data(), header.dtype, shape, Location::kCpu}, {});
  Tensor tensor = Tensor::Empty(shape, dtype, {.location = Location::kCpu});
  for (int64_t index = 0; index < tensor.size(); ++index) {
    int64_t source = header.fortran_order ? 0 : index;
    for (int64_t axis = shape.rank() - 1, rest = index; axis >= 0 && header.fortran_order; --axis) {
      source = source * shape[axis] + rest % shape[axis];
      rest /= shape[axis];
    }
    char* const element = reinterpret_cast<char*>(room.data()) + source * width;
    if (header.big_endian) std::reverse(element, element + width);
    if (dtype == DType::kBFloat16) {
      float value = 0;
      std::memcpy(&value, element, sizeof(value));
      tensor.data<BFloat16>()[index] = BFloat16(value);
    } else {
      std::memcpy(static_cast<char*>(tensor.data()) + index * width, element, width);
    }
  }
  return tensor;
}

DType StoredAs(DType dtype) { return dtype == DType::kBFloat16 ? DType::kFloat32 : dtype; }

}  // namespace
}  // namespace internal

void SaveNpy(const std::filesystem::path& path, const ConstTensorView& tensor, Stream stream) {
  const auto write = [&](const internal::File& file) {
    file.Write(internal::NpyHeader::Encode(internal::StoredAs(tensor.dtype()), tensor.shape()));
    if (tensor.dtype() != DType::kBFloat16) return internal::WriteElements(file, tensor, stream);
    internal::ForEachHostPart(tensor, stream, [&](const ConstTensorView& part) {
      const std::vector<float> wide(part.data<BFloat16>(), part.data<BFloat16>() + part.size());
      internal::WriteElements(file, wide, {});
    });
  };
  internal::WriteAtomically(path, internal::Durability::kSurvivesProcess, write);
}

Tensor LoadNpy(const std::filesystem::path& path, const LoadNpyOptions& options) {
  const internal::File file(path, O_RDONLY);
  const auto header = internal::NpyHeader::Read(file);
  const DType dtype = options.dtype.value_or(header.dtype);
  if (internal::StoredAs(dtype) != header.dtype) {
    internal::Throw<TypeError>("\"{}\" holds {}, not {}", file.name(), Name(header.dtype),
                               Name(internal::StoredAs(dtype)));
  }
  const TensorOptions placement = {
      .location = options.location ? *options.location : internal::TargetLocation(),
      .stream = options.stream};
  if (header.big_endian || header.fortran_order || dtype != header.dtype) {
    const Tensor on_host = internal::ReadRearranged(file, header, dtype);
    return placement.location == Location::kCpu ? on_host : Tensor::From(on_host, placement);
  }
  Tensor tensor = Tensor::Empty(header.shape, dtype, placement);
  internal::ReadElements(file, header.data_offset, tensor, options.stream);
  return tensor;
}

}  // namespace rankwise
