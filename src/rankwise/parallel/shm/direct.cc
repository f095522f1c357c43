// Large collectives that copy once, straight between the ranks' buffers.

#include "rankwise/parallel/host/reduce.h"
#include "rankwise/parallel/shm/shm_collectives.h"

namespace rankwise::internal {

bool ShmCollectives::CanGoDirectly(const Collective& call, int64_t longest) const {
  if (call.kind == CallKind::kAllToAll && call.uneven()) return false;
  // The kernel's copy pays where data flows one way, since both ends can then share the work.
  // Where all ranks are busy anyway, or many would read one buffer, staging is as quick.
  const bool one_way = call.kind == CallKind::kGather || call.kind == CallKind::kScatter ||
                       (call.kind == CallKind::kBroadcast && call.size == 2);
  const bool by_kernel = one_way && longest >= kKernelCopyFromBytes;
  for (int member = 0; member < call.size; ++member) {
    const bool is_read = call.Sends(member) && call.kind != CallKind::kGather;
    const bool is_written = IsReduction(call.kind) ? call.CollectsShares(member)
                            : call.kind == CallKind::kGather
                                ? member == call.root
                                : call.kind == CallKind::kBroadcast && member != call.root;
    if (is_read && !buffers_[member].input.Reachable(by_kernel)) return false;
    if (is_written && !buffers_[member].output.Reachable(by_kernel)) return false;
  }
  return true;
}

void ShmCollectives::MoveDirectly(const Collective& call) const {
  // Of a broadcast, the root writes this much and the receivers read the rest.
  const int64_t pushed = call.kind == CallKind::kBroadcast ? call.Share(0).bytes : 0;
  call.ForEachPeer([&](int peer) {
    const Neighbour& neighbour = NeighbourAt(peer);
    if (call.kind == CallKind::kGather) {
      const Piece part = call.Part(call.rank);
      if (peer == call.root)
        neighbour.Write(call.input, buffers_[peer].output, part.offset, part.bytes, past_cache_);
      return;
    }
    if (call.rank == call.root)
      neighbour.Write(call.input, buffers_[peer].output, 0, pushed, past_cache_);
    const Piece piece = call.RecvFrom(peer).Chunk(pushed, INT64_MAX);
    neighbour.Read(buffers_[peer].input, call.SourceOffset() + pushed, call.output + piece.offset,
                   piece.bytes, past_cache_);
  });
  CopyOwnPart(call, 0, INT64_MAX);
}

// Each rank reduces its share of all inputs, and writes the result wherever it is wanted.
void ShmCollectives::ReduceDirectly(const Collective& call) {
  const Piece share = call.Share(call.rank);
  sources_[call.rank] = call.input + share.offset;
  destinations_.clear();
  if (call.Receives(call.rank)) destinations_.push_back(call.ResultOf(share));
  call.ForEachPeer([&](int peer) {
    sources_[peer] = NeighbourAt(peer).Mapped(buffers_[peer].input) + share.offset;
    if (!call.CollectsShares(peer)) return;
    destinations_.push_back(NeighbourAt(peer).Mapped(buffers_[peer].output) + share.offset);
  });
  ReduceOnHost(call.reduction, sources_, destinations_, share.bytes,
               past_cache_ ? destinations_.size() : 0);
}

}  // namespace rankwise::internal
