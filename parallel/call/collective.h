#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "parallel/call/signature.h"
#include "rankwise/runtime/tensor.h"
#include "runtime/cpu/copy.h"

namespace rankwise::internal {

// Bytes within a buffer.
struct Piece {
  int64_t offset = 0;
  int64_t bytes = 0;

  // At most `limit` bytes, from `skip` on. Past the end it is empty.
  Piece Chunk(int64_t skip, int64_t limit) const {
    skip = std::min(skip, bytes);
    return {offset + skip, std::min(bytes - skip, limit)};
  }
};

struct Reduction {
  DType dtype = DType::kUInt8;
  ReduceOp op = ReduceOp::kSum;
  int divisor = 1;  // What an average divides by.
};

// A collective as one rank's backend sees it: which bytes go where.
struct Collective {
  CallKind kind;
  Reduction reduction = {};
  int rank;
  int size;
  int root = -1;
  int64_t count = 0;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  std::span<const int64_t> offsets = {};  // Of the uneven parts, in elements.
  std::span<const int64_t> recv_offsets = {};
  std::span<const int64_t> source_offsets = {};  // In each peer's input, in an uneven AllToAll.

  static Collective Of(const CallData& call, int rank, int size) {
    const Signature& signature = call.signature;
    return {.kind = signature.kind,
            .reduction = {signature.dtype, signature.op, size},
            .rank = rank,
            .size = size,
            .root = signature.root,
            .count = signature.count,
            .input = static_cast<const std::byte*>(call.input.data()),
            .output = static_cast<std::byte*>(call.output.data()),
            .offsets = call.offsets,
            .recv_offsets = call.recv_offsets};
  }

  int64_t width() const { return SizeOf(reduction.dtype); }
  bool uneven() const { return !offsets.empty(); }
  Piece Whole() const { return {0, count * width()}; }
  Piece Part(int of) const { return PartIn(offsets, of); }

  // Whether each peer gets a part of the input, rather than all of it.
  bool Scatters() const {
    return kind == CallKind::kScatter || kind == CallKind::kAllToAll ||
           kind == CallKind::kReduceScatter;
  }
  bool HasParts() const {
    return Scatters() || kind == CallKind::kAllGather || kind == CallKind::kGather;
  }
  bool Sends(int member) const {
    return member == root || (kind != CallKind::kBroadcast && kind != CallKind::kScatter);
  }
  bool Receives(int member) const {
    return member == root || (kind != CallKind::kReduce && kind != CallKind::kGather);
  }
  // What `peer` needs of this rank's input.
  Piece SendTo(int peer) const {
    if (!Sends(rank) || !Receives(peer)) return {};
    return Scatters() ? Part(peer) : Piece{0, Part(rank).bytes};
  }
  // Where in the output the data of `peer` goes.
  Piece RecvFrom(int peer) const {
    if (!Sends(peer) || !Receives(rank)) return {};
    if (kind == CallKind::kAllToAll) return PartIn(recv_offsets, peer);
    if (kind == CallKind::kAllGather || kind == CallKind::kGather) return Part(peer);
    return {0, Part(rank).bytes};
  }
  // Where in a peer's input this rank's data lies. In an uneven AllToAll that varies by peer.
  int64_t SourceOffset() const { return Scatters() ? Part(rank).offset : 0; }
  int64_t SourceOffsetIn(int peer) const {
    return source_offsets.empty() ? SourceOffset() : source_offsets[peer] * width();
  }

  int64_t InputBytes() const {
    if (!Sends(rank)) return 0;
    return Scatters() ? AllParts() : Part(rank).bytes;
  }
  int64_t OutputBytes() const {
    const Piece last = RecvFrom(Sends(size - 1) ? size - 1 : root);
    return last.offset + last.bytes;
  }

  // These two are the same on all ranks, except in an uneven AllToAll.
  int64_t LargestInput() const { return Scatters() ? AllParts() : LongestPart(); }
  int64_t LongestPart() const {
    int64_t longest = count;
    for (size_t i = 1; i < offsets.size(); ++i) {
      longest = std::max(longest, offsets[i] - offsets[i - 1]);
    }
    return longest * width();
  }

  // Moves what this rank sends to itself, or one chunk of it.
  void CopyOwnPart(int64_t skip = 0, int64_t limit = INT64_MAX, bool past_cache = false) const {
    const Piece from = SendTo(rank).Chunk(skip, limit);
    CopyBytes(output + RecvFrom(rank).Chunk(skip, limit).offset, input + from.offset, from.bytes,
              past_cache);
  }

  // The piece of the input that `member` reduces or passes on, when all share that work.
  Piece Share(int member) const {
    if (kind == CallKind::kReduceScatter) return Part(member);
    return EvenShare(Whole(), member, size);
  }
  int64_t LongestShare() const {
    return kind == CallKind::kReduceScatter ? LongestPart() : Share(0).bytes;
  }
  // Where in the output the reduced `piece` of the input goes.
  std::byte* ResultOf(Piece piece) const { return output + (piece.offset - SourceOffset()); }
  // Whether `member` needs the shares that others have reduced.
  bool CollectsShares(int member) const {
    return kind != CallKind::kReduceScatter && Receives(member);
  }

  // Each rank starts at its own neighbour, so that they do not all turn to rank 0 first.
  template <class Visit>
  void ForEachPeer(const Visit& visit) const {
    for (int peer = rank + 1; peer < size; ++peer) visit(peer);
    for (int peer = 0; peer < rank; ++peer) visit(peer);
  }

  // Shares are whole cache lines, so that no two ranks write to one.
  static Piece EvenShare(Piece whole, int member, int members) {
    const int64_t each = ((whole.bytes + members - 1) / members + 63) / 64 * 64;
    return whole.Chunk(member * each, each);
  }

 private:
  int64_t AllParts() const { return (uneven() ? offsets.back() : count * size) * width(); }
  Piece PartIn(std::span<const int64_t> table, int of) const {
    if (table.empty()) return {of * count * width(), count * width()};
    return {table[of] * width(), (table[of + 1] - table[of]) * width()};
  }
};

// Of prepared calls, the sends and receives, and the rest.
inline std::span<CallData> TransfersOf(std::span<CallData> calls) {
  size_t count = 0;
  while (count < calls.size() && IsTransfer(calls[count].signature.kind)) ++count;
  return calls.first(count);
}
inline std::span<CallData> CollectivesOf(std::span<CallData> calls) {
  return calls.subspan(TransfersOf(calls).size());
}

// Replaces each input that an output overlaps with a copy.
void TakeSnapshots(std::span<CallData> calls, Stream stream);

// Carries out the sends of `rank` to itself.
void CopyTransfersToSelf(std::span<const CallData> transfers, int rank, Stream stream);

}  // namespace rankwise::internal
