#include "rankwise/runtime/npy.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "context/log.h"
#include "context/option_text.h"
#include "runtime/files/tensor_bytes.h"
#include "runtime/target.h"

namespace rankwise {
namespace internal {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kMaxHeaderBytes = 1 << 16;
// By dtype.
constexpr std::string_view kTypeCodes[] = {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                           "u4", "u8", "f2", "",   "f4", "f8"};

std::string EncodeHeader(DType dtype, const Shape& shape) {
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  SizeOf(dtype) == 1 ? '|' : '<', kTypeCodes[static_cast<int>(dtype)],
                  fmt::join(shape.dims(), ", "), shape.rank() == 1 ? "," : "");
  text.append(63 - (kMagic.size() + 4 + text.size()) % 64, ' ') += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(text.size()),
                                          static_cast<char>(text.size() >> 8)};
  return std::string(kMagic) + version_and_length + text;
}

class Header {
 public:
  explicit Header(const File& file) : file_(file) {
    if (file.size() < 12 || file.ReadAt(0, kMagic.size()) != kMagic) Refuse("it is not .npy");
    const int version = static_cast<uint8_t>(file.ReadAt(kMagic.size(), 1)[0]);
    if (version < 1 || version > 3) Refuse(fmt::format("its version, {}, is unknown", version));
    uint32_t length = 0;
    const int length_bytes = version == 1 ? 2 : 4;
    file.ReadAt(8, &length, length_bytes);
    if (length > kMaxHeaderBytes) Refuse("its header is too long");
    text_ = file.ReadAt(8 + length_bytes, length);
    std::erase(text_, ' ');
    std::ranges::replace(text_, '"', '\'');
    data_offset = 8 + length_bytes + length;
    ParseType();
    ParseShape();
    fortran_order = After("'fortran_order':").starts_with("True");
    const int64_t bytes = shape.elements() * SizeOf(dtype);
    if (file.size() - data_offset < bytes) {
      Refuse(fmt::format("it is cut short: {}{} needs {} bytes, and it has {}", Name(dtype),
                         shape.ToString(), bytes, file.size() - data_offset));
    }
  }

  DType dtype = DType::kBool;
  Shape shape;
  bool big_endian = false;
  bool fortran_order = false;
  int64_t data_offset = 0;

 private:
  [[noreturn]] void Refuse(std::string_view reason) const {
    Throw<IOError>("cannot load \"{}\": {}", file_.name(), reason);
  }

  std::string_view After(std::string_view key) const {
    const size_t at = text_.find(key);
    if (at == std::string::npos) Refuse(fmt::format("its header lacks {}", key));
    return std::string_view(text_).substr(at + key.size());
  }

  void ParseType() {
    std::string_view code = After("'descr':");
    if (!code.starts_with('\'')) Refuse("it holds records");
    code = code.substr(1, code.find('\'', 1) - 1);
    big_endian = code.starts_with('>');
    const size_t order = code.find_first_of("<>|=") == 0 ? 1 : 0;
    const auto* const known = std::ranges::find(kTypeCodes, code.substr(order));
    if (known == std::end(kTypeCodes) || known->empty()) {
      Refuse(fmt::format("Rankwise has no dtype for '{}'", code));
    }
    dtype = static_cast<DType>(known - kTypeCodes);
  }

  void ParseShape() {
    std::vector<int64_t> dims;
    for (std::string_view rest = After("'shape':("); !rest.starts_with(')');) {
      const size_t end = rest.find_first_of(",)");
      const std::optional<int64_t> dim = ParseInteger(rest.substr(0, end));
      if (!dim || end == std::string::npos) Refuse("its shape is damaged");
      dims.push_back(*dim);
      rest.remove_prefix(rest[end] == ',' ? end + 1 : end);
    }
    try {
      shape = dims;
    } catch (const ValueError& error) {
      Refuse(WithoutPrefix(error.what()));
    }
  }

  const File& file_;
  std::string text_;  // Without spaces.
};

// Reads the elements that are not stored as a tensor holds them.
Tensor ReadRearranged(const File& file, const Header& header, DType dtype) {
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
    file.Write(internal::EncodeHeader(internal::StoredAs(tensor.dtype()), tensor.shape()));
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
  const internal::Header header(file);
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
