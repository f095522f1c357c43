#pragma once

#include <cstdint>
#include <cstring>
#include <span>

#include "rankwise/runtime/host_device.h"
#include "rankwise/runtime/tensor_view.h"

// The device code of gradient buckets and of the replica check. Implemented in kernels.cu or
// no_cuda.cc.
namespace rankwise::internal {

// A sum over the 8-byte words of some memory, each mixed with its position. The mixing is one to
// one, so a change within one word always changes the sum.
struct Checksum {
  const uint8_t* data;
  int64_t bytes;
  int64_t threads;

  RANKWISE_HOST_DEVICE static uint64_t Term(int64_t index, uint64_t word) {
    word = (word ^ static_cast<uint64_t>(index + 1) * 0x9e3779b97f4a7c15) * 0xd6e8feb86659fd93;
    word = (word ^ word >> 32) * 0xbf58476d1ce4e5b9;
    return word ^ word >> 29;
  }

  // The terms of every `threads`-th word.
  RANKWISE_HOST_DEVICE uint64_t Partial(int64_t thread) const {
    using Word [[gnu::may_alias]] = uint64_t;
    const bool aligned = reinterpret_cast<uintptr_t>(data) % 8 == 0;
    uint64_t sum = 0;
    int64_t index = thread;
    for (; aligned && index < bytes / 8; index += threads) {
      sum += Term(index, reinterpret_cast<const Word*>(data)[index]);
    }
    for (; 8 * index < bytes; index += threads) {
      uint64_t word = 0;
      for (int i = 0; i < 8 && 8 * index + i < bytes; ++i)
        word |= uint64_t{data[8 * index + i]} << 8 * i;
      sum += Term(index, word);
    }
    return sum;
  }
};

// One gradient's place in a bucket on the GPU.
struct Segment {
  static constexpr int64_t kAlignment = 16;

  void* gradient;
  int64_t offset;  // In bytes, like the next.
  int64_t bytes;
};

enum class Direction : uint8_t { kIntoBucket, kOutOfBucket };

namespace gpu {

void WriteChecksums(const Checksum& checksum, const ConstTensorView& tensor,
                    const TensorView& partials, Stream stream);

// Throws unless the process's GPU can reach the view.
void RequireReachable(const ConstTensorView& view);

// Copies all the gradients with one kernel. `table` holds their Segments.
void CopySegments(Direction direction, std::span<const TensorView> gradients,
                  const ConstTensorView& table, const TensorView& bucket, Stream stream);

}  // namespace gpu
}  // namespace rankwise::internal
