#pragma once

#include <bit>
#include <cstdint>

#include "rankwise/runtime/tensor.h"
#include "runtime/files/file.h"

// Moves elements between files and tensors on any device, a part at a time.
namespace rankwise::internal {

static_assert(std::endian::native == std::endian::little, "the file formats are little-endian");

// Calls `visit` on consecutive flat parts of `view`, in host memory.
void ForEachHostPart(const ConstTensorView& view, Stream stream,
                     const std::function<void(const ConstTensorView&)>& visit);

void WriteElements(const File& file, const ConstTensorView& view, Stream stream);
// Any byte but 0 becomes a true bool.
void ReadElements(const File& file, int64_t offset, const TensorView& view, Stream stream);

}  // namespace rankwise::internal
