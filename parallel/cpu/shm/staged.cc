// Large collectives that pass through the ranks' staging memory, a chunk at a time.
//
// Writing a cache line that another core has read costs as much as fetching it from there. So
// wherever data flows both ways, a rank writes to the very cell that it has just read.

#include "parallel/cpu/reduce.h"
#include "parallel/cpu/shm/shm_collectives.h"

namespace rankwise::internal {
namespace {

// The bytes per round of a piece of `longest` bytes, when the staging memory holds `cells` of them.
// Where data flows one way, several rounds let the writing overlap the reading.
int64_t CellBytes(int64_t longest, int64_t staging, int cells, bool crowded, bool one_way) {
  constexpr int64_t kFitsInCache = 64 << 10;
  const int64_t wanted = one_way ? std::max<int64_t>(longest / 4, 8 << 10) : longest;
  return std::min(crowded ? longest + 63 : std::min(wanted + 63, kFitsInCache), staging / cells) /
         64 * 64;
}

}  // namespace

// Each sender stages its input once, in two cells by turns, for all to read.
void ShmCollectives::SpreadStaged(const Collective& call, int64_t longest, Waiter& waiter) {
  const int64_t chunk = CellBytes(longest, kStagingBytes, 2, neighbours_.crowded, /*one_way=*/true);
  for (int64_t done = 0, cell = 0; done < longest; done += chunk, cell = chunk - cell) {
    const Piece own = call.SendTo(call.rank).Chunk(done, chunk);
    stager_.Write(staging_.data() + cell, call.input + own.offset, own.bytes);
    PublishStep();
    call.CopyOwnPart(done, chunk, past_cache_);
    AwaitStep(waiter);
    call.ForEachPeer([&](int peer) {
      const Piece piece = call.RecvFrom(peer).Chunk(done, chunk);
      CopyBytes(call.output + piece.offset, StagingOf(peer) + cell, piece.bytes, past_cache_);
    });
  }
}

// Each pair of ranks has a cell in either's staging memory, and they swap the two after every
// round. A rank thus only ever writes what it has itself finished reading.
void ShmCollectives::ExchangeStaged(const Collective& call, int64_t longest, Waiter& waiter) {
  const bool one_way = HasRoot(call.kind);
  const int64_t chunk = CellBytes(longest, kStagingBytes, call.size, neighbours_.crowded, one_way);
  const auto cell = [&](int from, int to) {
    return cells_swapped_ ? StagingOf(to) + from * chunk : StagingOf(from) + to * chunk;
  };
  for (int64_t done = 0; done < longest; done += chunk, cells_swapped_ = !cells_swapped_) {
    call.ForEachPeer([&](int peer) {
      const Piece piece = call.SendTo(peer).Chunk(done, chunk);
      std::byte* const to = cell(call.rank, peer);
      one_way ? stager_.Write(to, call.input + piece.offset, piece.bytes)
              : CopyBytes(to, call.input + piece.offset, piece.bytes);
    });
    PublishStep();
    if (IsReduction(call.kind)) {
      const Piece own = call.SendTo(call.rank).Chunk(done, chunk);
      call.ForEachPeer([&](int peer) { sources_[peer] = cell(peer, call.rank); });
      sources_[call.rank] = call.input + own.offset;
      AwaitStep(waiter);
      if (own.bytes == 0) continue;
      destinations_ = {call.ResultOf(own)};
      ReduceOnCpu(call.reduction, sources_, destinations_, own.bytes, past_cache_ ? 1 : 0);
      continue;
    }
    call.CopyOwnPart(done, chunk, past_cache_);
    AwaitStep(waiter);
    call.ForEachPeer([&](int peer) {
      const Piece piece = call.RecvFrom(peer).Chunk(done, chunk);
      CopyBytes(call.output + piece.offset, cell(peer, call.rank), piece.bytes, past_cache_);
    });
  }
}

// Each rank reduces its share, so its traffic does not grow with their number. A rank stages each
// peer's share in a cell of its own staging memory, and finds the result in that cell a step later.
// Two sets of cells by turns let one round's results travel with the next round's inputs.
void ShmCollectives::ReduceAndSpreadStaged(const Collective& call, Waiter& waiter) {
  const int64_t longest = call.LongestShare();
  const int64_t chunk =
      CellBytes(longest, kStagingBytes, 2 * call.size, neighbours_.crowded, /*one_way=*/false);
  const auto cell = [&](int owner, int reducer, int64_t round) {
    return StagingOf(owner) + (round % 2 * call.size + reducer) * chunk;
  };
  const auto piece_of = [&](int member, int64_t round) {
    return call.Share(member).Chunk(round * chunk, chunk);
  };
  for (int64_t round = 0; (round - 1) * chunk < longest; ++round) {
    call.ForEachPeer([&](int peer) {
      const Piece piece = piece_of(peer, round);
      CopyBytes(cell(call.rank, peer, round), call.input + piece.offset, piece.bytes);
    });
    PublishStep();
    AwaitStep(waiter);

    const Piece own = piece_of(call.rank, round);
    sources_[call.rank] = call.input + own.offset;
    destinations_.clear();
    call.ForEachPeer([&](int peer) {
      sources_[peer] = cell(peer, call.rank, round);
      if (call.Receives(peer)) destinations_.push_back(cell(peer, call.rank, round));
    });
    const bool receives = call.Receives(call.rank);
    if (receives) destinations_.push_back(call.ResultOf(own));
    ReduceOnCpu(call.reduction, sources_, destinations_, own.bytes,
                receives && past_cache_ ? 1 : 0);
    if (round == 0 || !receives) continue;
    call.ForEachPeer([&](int peer) {
      const Piece piece = piece_of(peer, round - 1);
      CopyBytes(call.output + piece.offset, cell(call.rank, peer, round - 1), piece.bytes,
                past_cache_);
    });
  }
}

}  // namespace rankwise::internal
