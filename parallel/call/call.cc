#include "rankwise/parallel/call.h"

#include "context/log.h"
#include "parallel/call/signature.h"
#include "runtime/storage.h"

namespace rankwise {
namespace {

using Kind = internal::CallKind;

int32_t Narrowed(GroupRank rank) {
  if (!std::in_range<int32_t>(rank.value())) {
    internal::Throw<ValueError>("no group has a rank {}", rank.value());
  }
  return static_cast<int32_t>(rank.value());
}

// The sums wrap, so PrepareCalls() can still recover a count that is negative or too large.
Counts OffsetsOf(const Counts& counts) {
  Counts offsets;
  if (counts.empty()) return offsets;
  offsets.reserve(counts.size() + 1);
  offsets.push_back(0);
  for (const uint64_t count : counts)
    offsets.push_back(static_cast<int64_t>(offsets.back() + count));
  return offsets;
}

int32_t TagOf(const PeerOptions& options) {
  if (!std::in_range<int32_t>(options.tag)) {
    internal::Throw<ValueError>("a tag must fit in 32 bits with its sign, unlike {}", options.tag);
  }
  return static_cast<int32_t>(options.tag);
}

}  // namespace

std::string_view Name(ReduceOp op) {
  constexpr std::string_view kNames[] = {"sum",     "product",     "min",        "max",
                                         "average", "bitwise_and", "bitwise_or", "bitwise_xor"};
  const auto index = static_cast<size_t>(op);
  return index < std::size(kNames) ? kNames[index] : "an unknown operator";
}

Call::Call(Kind kind, const ConstTensorView& from, Output to, Stream on,
           const std::optional<Seconds>& within, Site where) {
  // Assigned, since an initialiser would first clear the whole struct, at a cost that shows.
  input = from;
  output = to;
  signature.kind = kind;
  site = where.site;
  stream = on;
  if (within) own_timeout = within;
  if (where.blocking) return;
  if (to.storage() != nullptr) output_owner = to.storage()->shared_from_this();
  if (from.storage() != nullptr && from.storage() != to.storage()) {
    input_owner = from.storage()->shared_from_this();
  }
}

Call Call::AllReduce(Output buffer, const AllReduceOptions& options, Site site) {
  return AllReduce(buffer, buffer, options, site);
}

Call Call::AllReduce(Input input, Output output, const AllReduceOptions& options, Site site) {
  Call call(Kind::kAllReduce, input, output, options.stream, options.timeout, site);
  call.signature.op = options.op;
  return call;
}

Call Call::Reduce(Output buffer, const ReduceOptions& options, Site site) {
  return Reduce(buffer, buffer, options, site);
}

Call Call::Reduce(Input input, Output output, const ReduceOptions& options, Site site) {
  Call call(Kind::kReduce, input, output, options.stream, options.timeout, site);
  call.signature.op = options.op;
  call.signature.root = Narrowed(options.root);
  return call;
}

Call Call::Broadcast(Output buffer, const BroadcastOptions& options, Site site) {
  return Broadcast(buffer, buffer, options, site);
}

Call Call::Broadcast(Input input, Output output, const BroadcastOptions& options, Site site) {
  Call call(Kind::kBroadcast, input, output, options.stream, options.timeout, site);
  call.signature.root = Narrowed(options.root);
  return call;
}

Call Call::AllGather(Output buffer, const AllGatherOptions& options, Site site) {
  Call call = AllGather(buffer, buffer, options, site);
  call.one_buffer = true;
  return call;
}

Call Call::AllGather(Input input, Output output, const AllGatherOptions& options, Site site) {
  Call call(Kind::kAllGather, input, output, options.stream, options.timeout, site);
  call.offsets = OffsetsOf(options.counts);
  return call;
}

Call Call::Gather(Input input, Output output, const GatherOptions& options, Site site) {
  Call call(Kind::kGather, input, output, options.stream, options.timeout, site);
  call.signature.root = Narrowed(options.root);
  call.offsets = OffsetsOf(options.counts);
  return call;
}

Call Call::Scatter(Input input, Output output, const ScatterOptions& options, Site site) {
  Call call = Gather(input, output, options, site);
  call.signature.kind = Kind::kScatter;
  return call;
}

Call Call::ReduceScatter(Input input, Output output, const ReduceScatterOptions& options,
                         Site site) {
  Call call(Kind::kReduceScatter, input, output, options.stream, options.timeout, site);
  call.signature.op = options.op;
  call.offsets = OffsetsOf(options.counts);
  return call;
}

Call Call::AllToAll(Output buffer, const AllToAllOptions& options, Site site) {
  return AllToAll(buffer, buffer, options, site);
}

Call Call::AllToAll(Input input, Output output, const AllToAllOptions& options, Site site) {
  Call call(Kind::kAllToAll, input, output, options.stream, options.timeout, site);
  call.offsets = OffsetsOf(options.send_counts);
  call.recv_offsets = OffsetsOf(options.recv_counts);
  return call;
}

Call Call::Send(Input input, const PeerOptions& options, Site site) {
  Call call(Kind::kSend, input, {}, options.stream, options.timeout, site);
  call.signature.root = Narrowed(options.peer);
  call.signature.tag = TagOf(options);
  return call;
}

Call Call::Recv(Output output, const PeerOptions& options, Site site) {
  Call call(Kind::kRecv, {}, output, options.stream, options.timeout, site);
  call.signature.root = Narrowed(options.peer);
  call.signature.tag = TagOf(options);
  return call;
}

Call Call::RecvFromAny(Output output, const RecvFromAnyOptions& options, Site site) {
  Call call = Recv(
      output, {.peer = internal::kAnyPeer, .tag = options.tag, .timeout = options.timeout}, site);
  call.sender = std::make_shared<int>();
  return call;
}

Call Call::Barrier(const BarrierOptions& options, Site site) {
  return {Kind::kBarrier, {}, {}, {}, options.timeout, site};
}

}  // namespace rankwise
