// Large collectives that copy once, straight between the ranks' buffers.
//
// Writing to a peer's output lets a sender share the work. But the lines must first leave the
// peer's cache, and later go back, which is slower than the peer's reading them. So a rank does
// that only for outputs too large for a cache, or where one rank would have too much to read.

#include "parallel/cpu/reduce.h"
#include "parallel/cpu/shm/shm_collectives.h"

namespace rankwise::internal {

// Where many would read one buffer, or no core is idle anyway, staging is as quick.
bool ShmCollectives::SuitsKernel(const Collective& call) const {
  if (IsReduction(call.kind) || (neighbours_.crowded && !HasRoot(call.kind))) return false;
  return call.size == 2 || (call.kind != CallKind::kBroadcast && call.kind != CallKind::kAllGather);
}

ShmCollectives::Way ShmCollectives::ChooseWay(const Collective& call, bool fits_cache) const {
  const bool collects = call.kind == CallKind::kGather || call.kind == CallKind::kReduce;
  const bool can_share =
      collects || call.kind == CallKind::kAllReduce || call.kind == CallKind::kBroadcast;
  const Way shared = can_share ? Way::kSendersWrite : Way::kReceiversRead;

  // In place, a rank that shares a reduction writes the very lines that it has just read.
  const bool in_place = std::ranges::any_of(
      buffers_, [](const Buffers& of) { return of.input.position == of.output.position; });
  const bool reading_suits =
      call.kind == CallKind::kBroadcast || (call.size == 2 && (collects || !in_place));
  const Way mapped = reading_suits && fits_cache ? Way::kReceiversRead : shared;
  if (CanReach(call, mapped, /*by_kernel=*/false)) return mapped;
  return buffers_[0].by_kernel && CanReach(call, shared, /*by_kernel=*/true) ? shared
                                                                             : Way::kStaged;
}

bool ShmCollectives::CanReach(const Collective& call, Way way, bool by_kernel) const {
  const bool writes = way == Way::kSendersWrite;
  for (int member = 0; member < call.size; ++member) {
    const bool is_read = call.Sends(member) && !(writes && call.kind == CallKind::kGather);
    const bool is_written = writes && call.Receives(member) &&
                            !(call.kind == CallKind::kBroadcast && member == call.root);
    if (is_read && !buffers_[member].input.Reachable(by_kernel)) return false;
    if (is_written && !buffers_[member].output.Reachable(by_kernel)) return false;
  }
  return true;
}

void ShmCollectives::RunDirectly(const Collective& call, Way way) {
  std::optional<Gate::Writing> writing;
  if (way == Way::kSendersWrite) {
    writing.emplace(neighbours_.self().gate(), neighbours_.self().salt);
    call.ForEachPeer([&](int peer) { neighbours_.members[peer].RequireOpenGate(); });
  }
  IsReduction(call.kind) ? ReduceDirectly(call, way) : MoveDirectly(call, way);
  if (past_cache_) FinishStreaming();
  call.ForEachPeer([&](int peer) { neighbours_.members[peer].RequireOpenGate(); });
}

void ShmCollectives::MoveDirectly(const Collective& call, Way way) const {
  const bool senders_write = way == Way::kSendersWrite;
  // First, while no peer has drawn these lines into its cache.
  if (call.kind == CallKind::kAllGather) call.CopyOwnPart(0, INT64_MAX, past_cache_);
  // Of a broadcast, the root writes this much and the receivers read the rest.
  const int64_t pushed = senders_write ? call.Share(0).bytes : 0;
  call.ForEachPeer([&](int peer) {
    const Neighbour& neighbour = NeighbourAt(peer);
    if (senders_write && call.kind == CallKind::kGather) {
      const Piece part = call.Part(call.rank);
      if (peer == call.root)
        neighbour.Write(call.input, buffers_[peer].output, part.offset, part.bytes, past_cache_);
      return;
    }
    if (call.rank == call.root)
      neighbour.Write(call.input, buffers_[peer].output, 0, pushed, past_cache_);
    const Piece piece = call.RecvFrom(peer).Chunk(pushed, INT64_MAX);
    neighbour.Read(buffers_[peer].input, call.SourceOffsetIn(peer) + pushed,
                   call.output + piece.offset, piece.bytes, past_cache_);
  });
  if (call.kind != CallKind::kAllGather) call.CopyOwnPart(0, INT64_MAX, past_cache_);
}

// Each rank reduces its share of all inputs and writes the result wherever it is wanted, or else
// reduces all that it wants itself.
void ShmCollectives::ReduceDirectly(const Collective& call, Way way) {
  const bool senders_write = way == Way::kSendersWrite;
  const Piece piece = senders_write ? call.Share(call.rank) : call.SendTo(call.rank);
  if (piece.bytes == 0) return;
  sources_[call.rank] = call.input + piece.offset;
  if (!senders_write && call.kind == CallKind::kAllReduce) {
    call.CopyOwnPart();  // As in an AllGather.
    sources_[call.rank] = call.output;
  }
  destinations_.clear();
  if (call.Receives(call.rank)) destinations_.push_back(call.ResultOf(piece));
  call.ForEachPeer([&](int peer) {
    sources_[peer] = NeighbourAt(peer).Mapped(buffers_[peer].input) + piece.offset;
    if (!senders_write || !call.Receives(peer)) return;
    destinations_.push_back(NeighbourAt(peer).Mapped(buffers_[peer].output) + piece.offset);
  });
  ReduceOnCpu(call.reduction, sources_, destinations_, piece.bytes,
              past_cache_ ? destinations_.size() : 0);
}

}  // namespace rankwise::internal
