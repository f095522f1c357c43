#include "parallel/cpu/flat_collectives.h"

#include "parallel/cpu/collectives.h"
#include "parallel/cpu/reduce.h"

namespace rankwise::internal {
namespace {

constexpr int64_t kScratchBytes = 2 << 20;
constexpr int64_t kMinChunkBytes = 16 << 10;
constexpr int64_t kSpreadBroadcastFrom = 64 << 10;

}  // namespace

void FlatCollectives::Run(const Collective& call, std::span<const int> members, Waiter& waiter) {
  members_ = members;
  if (IsReduction(call.kind)) return Reduce(call, waiter);
  const bool spreads = call.kind == CallKind::kBroadcast && call.size > 2 &&
                       call.Whole().bytes >= kSpreadBroadcastFrom;
  spreads ? SpreadBroadcast(call, waiter) : Move(call, waiter);
  call.CopyOwnPart();
}

void FlatCollectives::Move(const Collective& call, Waiter& waiter) {
  call.ForEachPeer([&](int peer) { Receive(peer, call.output, call.RecvFrom(peer)); });
  call.ForEachPeer([&](int peer) { Send(peer, call.input, call.SendTo(peer)); });
  Flush(waiter);
}

// The root sends each peer one share, and the peers exchange them: no rank sends more than the
// message's size.
void FlatCollectives::SpreadBroadcast(const Collective& call, Waiter& waiter) {
  const auto share = [&](int peer) {
    return Collective::EvenShare(call.Whole(), peer - (peer > call.root ? 1 : 0), call.size - 1);
  };
  if (call.rank == call.root) {
    call.ForEachPeer([&](int peer) { Send(peer, call.input, share(peer)); });
    return Flush(waiter);
  }
  Receive(call.root, call.output, share(call.rank));
  Flush(waiter);
  call.ForEachPeer([&](int peer) {
    if (peer == call.root) return;
    Receive(peer, call.output, share(peer));
    Send(peer, call.output, share(call.rank));
  });
  Flush(waiter);
}

// Round by round, each rank collects the others' inputs for a chunk of its share, reduces them in
// rank order, and sends the result along with the next round's inputs.
void FlatCollectives::Reduce(const Collective& call, Waiter& waiter) {
  // Of two ranks, each that wants the result can as well reduce everything, which spares a round.
  const bool whole = call.size == 2 && call.kind != CallKind::kReduceScatter;
  const int64_t longest = whole ? call.Whole().bytes : call.LongestShare();
  const int64_t chunk =
      (std::min(longest, std::max(kScratchBytes / call.size, kMinChunkBytes)) + 63) / 64 * 64;
  scratch_ = std::make_unique_for_overwrite<std::byte[]>(chunk * call.size);
  std::vector<const std::byte*> sources(call.size);
  for (int member = 0; member < call.size; ++member) sources[member] = &scratch_[member * chunk];

  for (int64_t done = 0; done < longest; done += chunk) {
    const auto piece_of = [&](int member) {
      if (whole && !call.Receives(member)) return Piece{};
      return (whole ? call.Whole() : call.Share(member)).Chunk(done, chunk);
    };
    const Piece own = piece_of(call.rank);
    call.ForEachPeer([&](int peer) { Receive(peer, scratch_.get(), {peer * chunk, own.bytes}); });
    call.ForEachPeer([&](int peer) { Send(peer, call.input, piece_of(peer)); });
    Flush(waiter);

    sources[call.rank] = call.input + own.offset;
    std::byte* const result =
        call.Receives(call.rank) ? call.ResultOf(own) : &scratch_[call.rank * chunk];
    ReduceOnCpu(call.reduction, sources, {&result, 1}, own.bytes);
    if (whole) continue;
    call.ForEachPeer([&](int peer) {
      if (call.CollectsShares(call.rank)) Receive(peer, call.output, piece_of(peer));
      if (call.CollectsShares(peer)) Send(peer, result, {0, own.bytes});
    });
  }
  Flush(waiter);
  scratch_.reset();
}

void FlatCollectives::Send(int peer, const std::byte* buffer, Piece piece) {
  if (piece.bytes == 0) return;
  transfers_.push_back(
      {members_[peer], true, const_cast<std::byte*>(buffer) + piece.offset, piece.bytes});
}

void FlatCollectives::Receive(int peer, std::byte* buffer, Piece piece) {
  if (piece.bytes > 0)
    transfers_.push_back({members_[peer], false, buffer + piece.offset, piece.bytes});
}

void FlatCollectives::Flush(Waiter& waiter) {
  for (Transfer& transfer : transfers_) pipes_.Start(transfer);
  pipes_.Finish(waiter);
  transfers_.clear();
}

}  // namespace rankwise::internal
