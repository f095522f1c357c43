#include "dataset.h"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

namespace fashion_mnist {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void Refuse(const fs::path& path, const std::string& reason) {
  throw std::runtime_error(fmt::format("{}: {}", path.string(), reason));
}

fs::path FindFile(const fs::path& folder, const std::string& name) {
  for (const fs::path& path : {folder / name, folder / (name + ".gz")}) {
    if (fs::exists(path)) return path;
  }
  Refuse(folder, fmt::format("found neither {0} nor {0}.gz. Install dataset-fashion-mnist, or give "
                             "the data's folder with --data",
                             name));
}

// zlib passes a file through if it is not compressed.
std::vector<uint8_t> ReadBytes(const fs::path& path) {
  constexpr int kChunk = 1 << 20;
  constexpr size_t kMaxBytes = size_t{1} << 30;
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) Refuse(path, std::strerror(errno));
  std::vector<uint8_t> bytes;
  for (int count = kChunk; count == kChunk;) {
    const size_t size = bytes.size();
    if (size > kMaxBytes) Refuse(path, "it holds more than 1 GiB");
    bytes.resize(size + kChunk);
    count = gzread(file.get(), &bytes[size], kChunk);
    int status = Z_OK;
    const char* message = gzerror(file.get(), &status);  // It starts with the path.
    if (status != Z_OK) throw std::runtime_error(message);
    bytes.resize(size + count);
  }
  return bytes;
}

// An IDX file is a type code, the dimensions, and the elements. Numbers are big-endian.
rw::Tensor ReadIdx(const fs::path& path, const std::vector<int64_t>& item_dims) {
  constexpr int64_t kUnsignedBytes = 0x800;
  const std::vector<uint8_t> bytes = ReadBytes(path);
  std::span<const uint8_t> rest = bytes;
  const auto take_number = [&] {
    if (rest.size() < 4) Refuse(path, "it ends within its header");
    int64_t number = 0;
    for (const uint8_t byte : rest.first(4)) number = number << 8 | byte;
    rest = rest.subspan(4);
    return number;
  };

  const int64_t rank = std::ssize(item_dims) + 1;
  if (take_number() != kUnsignedBytes + rank) {
    Refuse(path, fmt::format("it is not an IDX file of {}-dimensional bytes", rank));
  }
  std::vector<int64_t> dims = {take_number()};
  if (dims[0] == 0) Refuse(path, "it holds no samples");
  for (const int64_t wanted : item_dims) {
    dims.push_back(take_number());
    if (dims.back() != wanted) {
      Refuse(path, fmt::format("its images have a side of {}, not {}", dims.back(), wanted));
    }
  }
  const rw::Shape shape(dims);
  if (shape.elements() != std::ssize(rest)) {
    Refuse(path, fmt::format("its header promises {} bytes of data, but {} follow",
                             shape.elements(), rest.size()));
  }
  return rw::Tensor::From(rest).Reshape(shape);
}

}  // namespace

Dataset LoadDataset(const fs::path& folder, const std::string& part) {
  const fs::path images = FindFile(folder, part + "-images-idx3-ubyte");
  const fs::path labels = FindFile(folder, part + "-labels-idx1-ubyte");
  Dataset data{.images = ReadIdx(images, {kSide, kSide}), .labels = ReadIdx(labels, {})};
  if (data.images.shape()[0] != data.size()) {
    Refuse(labels,
           fmt::format("it has {} labels for {} images", data.size(), data.images.shape()[0]));
  }
  const int largest = std::ranges::max(data.labels.ToVector<uint8_t>());
  if (largest >= kClasses) {
    Refuse(labels, fmt::format("it has the label {}, outside 0 to {}", largest, kClasses - 1));
  }
  return data;
}

Dataset WithMirrorImages(const Dataset& data) {
  const int64_t n = data.size();
  Dataset both{.images = rw::Tensor::Empty({2 * n, kSide, kSide}, rw::DType::kUInt8),
               .labels = rw::Tensor::Empty({2 * n}, rw::DType::kUInt8)};
  rw::Copy(data.images, both.images.Slice(0, n));
  rw::ReverseV2(data.images, {-1}, both.images.Slice(n, 2 * n));
  rw::Copy(data.labels, both.labels.Slice(0, n));
  rw::Copy(data.labels, both.labels.Slice(n, 2 * n));
  return both;
}

}  // namespace fashion_mnist
