#include "parallel/training/bucket.h"

#include <algorithm>
#include <cstring>

#include "parallel/training/kernels.h"
#include "runtime/gpu.h"
#include "runtime/gpu_tools.h"
#include "runtime/observe/recording.h"

namespace rankwise::internal {

Bucket::Bucket(const Communicator& group, std::vector<TensorView> gradients, CallSite site)
    : gradients_(std::move(gradients)) {
  const TensorView& first = gradients_.front();
  const int64_t alignment = on_gpu() && gradients_.size() > 1 ? Segment::kAlignment : 1;
  std::vector<Segment> segments;
  int64_t bytes = 0;
  bool adjacent = true;
  for (const TensorView& gradient : gradients_) {
    if (on_gpu()) gpu::RequireReachable(gradient);
    adjacent &= reinterpret_cast<uintptr_t>(gradient.data()) ==
                reinterpret_cast<uintptr_t>(first.data()) + bytes;
    offsets_.push_back(bytes);
    segments.push_back({gradient.data(), bytes, gradient.bytes()});
    bytes += (gradient.bytes() + alignment - 1) / alignment * alignment;
  }
  const Shape shape = {bytes / SizeOf(first.dtype())};
  if (gradients_.size() == 1) {
    values_ = first;
  } else if (adjacent && !on_gpu()) {  // On the GPU, neighbours may be separate allocations.
    values_ = {first.data(), first.dtype(), shape, Location::kCpu};
  } else {
    values_ = room_ =
        group.NewRegisteredTensor(shape, first.dtype(), {.location = first.location()}, site);
    if (!on_gpu()) return;
    gpu::Zero(room_, {});  // For the padding.
    segments_ = Tensor::From(std::as_bytes(std::span(segments)), {.location = Location::kGpu});
  }
}

std::byte* Bucket::PlaceOf(int member) const {
  return static_cast<std::byte*>(values_.data()) + offsets_[member];
}

void Bucket::Fill(int member, bool with_zeros, Stream stream) {
  const TensorView& gradient = gradients_[member];
  if (Recording* recording = Recording::Capturing()) {
    recording->RequireCaptured("GradientBuckets", gradient.location(), stream);
    for (const ConstTensorView& view : {gradient, values_, TensorView(segments_)})
      recording->Keep(view);
  }
  if (on_gpu()) {
    if (with_zeros) gpu::Zero(gradient, stream);
    if (std::ranges::count(streams_, stream) == 0) streams_.push_back(stream);
  } else if (with_zeros) {
    std::memset(PlaceOf(member), 0, gradient.bytes());
  } else if (!in_place()) {
    std::memcpy(PlaceOf(member), gradient.data(), gradient.bytes());  // While it is in the cache.
  }
  ++filled_;
}

void Bucket::Start(const Communicator& group, int number, ReduceOp op, bool overlaps,
                   CallSite site) {
  Call call = Call::AllReduce(values_, {.op = op}, site);
  call.signature.tag = number;
  if (!on_gpu() && !overlaps) return group.Run(std::move(call), {});
  const Stream stream = on_gpu() ? streams_.back() : Stream();
  for (const Stream other : streams_) {
    if (other != stream) gpu::Order(other, stream);
  }
  if (on_gpu() && !in_place()) {
    gpu::CopySegments(Direction::kIntoBucket, gradients_, segments_, room_, stream);
  }
  work_ = group.Start(std::move(call), stream);
}

void Bucket::Finish(Stream stream) {
  if (const Recording* recording = Recording::Capturing()) {
    recording->RequireCaptured("GradientBuckets", values_.location(), stream);
  }
  work_.Wait(stream);
  Clear();
  if (in_place()) return;
  if (on_gpu())
    return gpu::CopySegments(Direction::kOutOfBucket, gradients_, segments_, room_, stream);
  for (int member = 0; member < std::ssize(gradients_); ++member) {
    std::memcpy(gradients_[member].data(), PlaceOf(member), gradients_[member].bytes());
  }
}

void Bucket::Clear() {
  work_ = {};
  filled_ = 0;
  streams_.clear();
}

}  // namespace rankwise::internal
