#include "parallel/training/kernels.h"
#include "runtime/cuda/device_storage.h"
#include "runtime/cuda/launch.cuh"

namespace rankwise::internal::gpu {
namespace {

struct WritePartial {
  Checksum checksum;
  uint64_t* partials;

  RANKWISE_HOST_DEVICE void operator()(int64_t thread) const {
    partials[thread] = checksum.Partial(thread);
  }
};

// A thread for each 16 bytes of the bucket.
struct CopyUnit {
  const Segment* segments;
  int count;
  uint8_t* bucket;
  Direction direction;

  RANKWISE_HOST_DEVICE void operator()(int64_t thread) const {
    const int64_t offset = thread * Segment::kAlignment;
    int first = 0;
    for (int last = count - 1; first < last;) {
      const int middle = (first + last + 1) / 2;
      if (segments[middle].offset <= offset) {
        first = middle;
      } else {
        last = middle - 1;
      }
    }
    const int64_t done = offset - segments[first].offset;
    const int64_t left = segments[first].bytes - done;
    uint8_t* const gradient = static_cast<uint8_t*>(segments[first].gradient) + done;
    const bool inward = direction == Direction::kIntoBucket;
    const uint8_t* const from = inward ? gradient : bucket + offset;
    uint8_t* const to = inward ? bucket + offset : gradient;
    if (left >= Segment::kAlignment &&
        reinterpret_cast<uintptr_t>(gradient) % Segment::kAlignment == 0) {
      *reinterpret_cast<__uint128_t*>(to) = *reinterpret_cast<const __uint128_t*>(from);
      return;
    }
    for (int i = 0; i < Segment::kAlignment && i < left; i += 2) {  // No float is narrower.
      *reinterpret_cast<uint16_t*>(to + i) = *reinterpret_cast<const uint16_t*>(from + i);
    }
  }
};

}  // namespace

void WriteChecksums(const Checksum& checksum, const ConstTensorView& tensor,
                    const TensorView& partials, Stream stream) {
  const auto launch = [&] {
    AwaitAllUses(tensor, stream);
    Launch(WritePartial{checksum, partials.data<uint64_t>()}, checksum.threads, stream);
  };
  Use(stream, launch, tensor, partials);
}

void RequireReachable(const ConstTensorView& view) {
  Bind();
  RequireOnDevice(view);
}

void CopySegments(Direction direction, std::span<const TensorView> gradients,
                  const ConstTensorView& table, const TensorView& bucket, Stream stream) {
  const auto launch = [&] {
    for (const TensorView& gradient : gradients) BeginUse(gradient, stream);
    Launch(CopyUnit{static_cast<const Segment*>(table.data()), static_cast<int>(gradients.size()),
                    static_cast<uint8_t*>(bucket.data()), direction},
           bucket.bytes() / Segment::kAlignment, stream);
    for (const TensorView& gradient : gradients) EndUse(gradient, stream);
  };
  Use(stream, launch, table, bucket);
}

}  // namespace rankwise::internal::gpu
