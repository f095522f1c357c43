#include "tests/parallel/trial.h"

#include <gtest/gtest.h>

#include <numeric>

#include "tests/support/job_main.h"

namespace rw = rankwise;
using reference::Bytes;
using reference::Kind;

namespace {

constexpr int64_t kGuardBytes = 64;
constexpr uint8_t kGuard = 1;  // A valid value of every dtype.

}  // namespace

Trial::Trial(const rw::Communicator& group, const reference::Call& call, const Manner& manner)
    : group_(group), call_(call), manner_(manner), stream_(OnGpu() && manner.own_stream) {
  const int rank = group.rank();
  const Bytes input = call.Input(rank);
  const Bytes output = call.Output(rank);
  const int64_t width = SizeOf(call.dtype);
  int64_t input_at = 0;
  int64_t output_at = 0;
  if (manner.in_place && !input.empty() && !output.empty()) {
    const rw::Counts parts = call.Parts();
    const int64_t own = std::accumulate(parts.begin(), parts.begin() + rank, int64_t{0});
    if (call.kind == Kind::kAllGather || call.kind == Kind::kGather) input_at = own;
    if (call.kind == Kind::kReduceScatter || call.kind == Kind::kScatter) output_at = own;
  }
  input_ = Allocate(buffers_[0],
                    manner.in_place ? std::max(input.size(), output.size()) : input.size(), 0);
  output_ = manner.in_place ? input_ : Allocate(buffers_[1], std::ssize(output), 1);
  input_ = input_.Slice(input_at, input_at + std::ssize(input) / width);
  output_ = output_.Slice(output_at, output_at + std::ssize(output) / width);

  const int64_t lead = kGuardBytes + manner.misalignment * width;
  std::ranges::copy(input, buffers_[0].expected.begin() + lead + input_at * width);
  for (const Buffer& buffer : buffers_) {
    const rw::ConstTensorView initial(buffer.expected.data(), buffer.memory.dtype(),
                                      buffer.memory.shape(), rw::Location::kCpu);
    Copy(initial, buffer.memory, stream_);
  }
  std::ranges::copy(output,
                    buffers_[manner.in_place ? 0 : 1].expected.begin() + lead + output_at * width);
}

rw::TensorView Trial::Allocate(Buffer& buffer, int64_t bytes, int salt) {
  const int64_t width = SizeOf(call_.dtype);
  const int64_t lead = kGuardBytes / width + manner_.misalignment;
  const rw::Shape shape = {lead + (bytes + kGuardBytes) / width};
  const bool shared = manner_.memory == Manner::Memory::kCommunication ||
                      (manner_.memory == Manner::Memory::kMixed &&
                       (call_.seed >> (2 * group_.rank() + salt) % 16) % 2 == 0);
  buffer.memory =
      shared ? group_.NewTensor(shape, call_.dtype) : rw::Tensor::Empty(shape, call_.dtype);
  buffer.expected.assign(buffer.memory.bytes(), kGuard);
  rw::TensorView inner = buffer.memory.Slice(lead, lead + bytes / width);
  if (manner_.memory != Manner::Memory::kCallers) return inner;
  return {inner.data(), inner.dtype(), inner.shape(), inner.location()};
}

// Calls `visitor` with the call's blocking form, its asynchronous form, its form for a batch, and
// its options.
template <class Visitor>
auto Trial::Visit(const Visitor& visitor) const {
#define FORMS(Name)                                                                      \
  [&](const auto& options) { group_.Name(input_, output_, options); },                   \
      [&](const auto& options) { return group_.Name##Async(input_, output_, options); }, \
      [&](const auto& options) { return rw::Call::Name(input_, output_, options); }
  const rw::Counts counts = call_.uneven ? call_.Parts() : rw::Counts();
  const rw::Stream stream = stream_;
  switch (call_.kind) {
    case Kind::kAllReduce:
      return visitor(FORMS(AllReduce), rw::AllReduceOptions{call_.op, stream});
    case Kind::kReduce:
      return visitor(FORMS(Reduce), rw::ReduceOptions{call_.op, call_.root, stream});
    case Kind::kReduceScatter:
      return visitor(FORMS(ReduceScatter), rw::ReduceScatterOptions{counts, call_.op, stream});
    case Kind::kBroadcast:
      return visitor(FORMS(Broadcast), rw::BroadcastOptions{call_.root, stream});
    case Kind::kAllGather:
      return visitor(FORMS(AllGather), rw::AllGatherOptions{counts, stream});
    case Kind::kGather:
      return visitor(FORMS(Gather), rw::GatherOptions{counts, call_.root, stream});
    case Kind::kScatter:
      return visitor(FORMS(Scatter), rw::ScatterOptions{counts, call_.root, stream});
    case Kind::kAllToAll:
      break;
  }
  rw::AllToAllOptions options = {.stream = stream};
  for (int peer = 0; peer < call_.ranks && call_.uneven; ++peer) {
    options.send_counts.push_back(call_.Split(group_.rank(), peer));
    options.recv_counts.push_back(call_.Split(peer, group_.rank()));
  }
  return visitor(FORMS(AllToAll), options);
#undef FORMS
}

void Trial::Run() {
  Visit([&](auto blocking, auto asynchronous, auto /*batched*/, const auto& options) {
    manner_.asynchronous ? asynchronous(options).Wait() : blocking(options);
  });
}

rw::Call Trial::ForBatch() const {
  return Visit([](auto /*blocking*/, auto /*asynchronous*/, auto batched, const auto& options) {
    return batched(options);
  });
}

void Trial::Verify() const {
  for (const Buffer& buffer : buffers_) {
    // A bare view, so that nothing but the stream's order makes the result ready.
    const rw::ConstTensorView bytes(buffer.memory.data(), rw::DType::kUInt8,
                                    {buffer.memory.bytes()}, buffer.memory.location());
    EXPECT_EQ(reference::FirstDifference(bytes.ToVector<uint8_t>(stream_), buffer.expected,
                                         call_.dtype, call_.reduces()),
              -1)
        << call_ << (manner_.in_place ? " in place" : "") << (manner_.asynchronous ? " async" : "")
        << " memory " << static_cast<int>(manner_.memory) << " in group " << group_.name();
  }
}
