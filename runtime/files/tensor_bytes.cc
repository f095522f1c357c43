#include "runtime/files/tensor_bytes.h"

#include <algorithm>

namespace rankwise::internal {
namespace {

constexpr int64_t kPartElements = 1 << 20;

// Calls `visit(part, host)`, where `host` is the part itself, or room for a copy of it.
template <class View, class Visit>
void ForEachPart(const View& view, const Visit& visit) {
  const View flat = view.Reshape(Shape::Flat(view.size()));
  const bool on_gpu = view.location() == Location::kGpu;
  std::vector<uint64_t> room(on_gpu ? std::min(view.size(), kPartElements) : 0);
  for (int64_t begin = 0; begin < flat.size(); begin += kPartElements) {
    const View part = flat.Slice(begin, std::min(begin + kPartElements, flat.size()));
    void* const data = on_gpu ? room.data() : const_cast<void*>(part.data());
    visit(part, TensorView(data, part.dtype(), part.shape(), Location::kCpu));
  }
}

}  // namespace

void ForEachHostPart(const ConstTensorView& view, Stream stream,
                     const std::function<void(const ConstTensorView&)>& visit) {
  ForEachPart(view, [&](const ConstTensorView& part, const TensorView& host) {
    Copy(part, host, stream);
    visit(host);
  });
}

void WriteElements(const File& file, const ConstTensorView& view, Stream stream) {
  ForEachHostPart(view, stream, [&](const ConstTensorView& part) {
    file.Write({static_cast<const char*>(part.data()), static_cast<size_t>(part.bytes())});
  });
}

void ReadElements(const File& file, int64_t offset, const TensorView& view, Stream stream) {
  ForEachPart(view, [&](const TensorView& part, const TensorView& host) {
    file.ReadAt(offset, host.data(), host.bytes());
    offset += host.bytes();
    if (host.dtype() == DType::kBool) {
      for (uint8_t& byte : std::span(static_cast<uint8_t*>(host.data()), host.size())) {
        byte = byte != 0 ? 1 : 0;
      }
    }
    Copy(host, part, stream);
  });
}

}  // namespace rankwise::internal
