#include "parallel/cpu/uneven_all_to_all.h"

namespace rankwise::internal {
namespace {

// The words that go with a rank's vote. Within one host, its offsets follow, and then its whole
// input if that fits.
enum Word : uint8_t { kBalance, kLongest, kOffsets };

// Adds up a hash of what this rank sends and takes away that of what it expects, so the total over
// all ranks is 0 if all pairs match.
uint64_t Balance(const Collective& call) {
  const auto hash = [&](int64_t from, int to, Piece piece) {
    return Mix(Mix(0, from * call.size + to), piece.bytes);
  };
  uint64_t balance = 0;
  call.ForEachPeer([&](int peer) {
    balance +=
        hash(call.rank, peer, call.SendTo(peer)) - hash(peer, call.rank, call.RecvFrom(peer));
  });
  return balance;
}

}  // namespace

bool UnevenAllToAll::Run(Vote vote, Collective call, bool moves, Collectives& collectives,
                         bool one_host, Waiter& waiter) {
  constexpr int64_t kWord = sizeof(int64_t);
  const bool shares_offsets = moves && one_host;
  const int64_t head = kOffsets + (shares_offsets ? call.size : 0);
  const bool fits =
      shares_offsets && call.InputBytes() <= collectives.InlineBytes(call.kind) - head * kWord;
  const int64_t bytes = head * kWord + (fits ? call.InputBytes() : 0);
  payload_.resize((bytes + kWord - 1) / kWord);
  payload_[kBalance] = static_cast<int64_t>(Balance(call));
  payload_[kLongest] = call.LongestPart();
  std::copy_n(call.offsets.begin(), head - kOffsets, payload_.begin() + kOffsets);
  const std::span payload = std::as_writable_bytes(std::span(payload_)).first(bytes);
  if (fits) CopyBytes(payload.data() + head * kWord, call.input, call.InputBytes());
  vote.offer = fits ? 1 : 0;
  // Between very many ranks, not even two words of each fit in with the vote.
  const bool with_vote = one_host || bytes <= collectives.InlineBytes(call.kind);
  gathered_.resize(with_vote ? 0 : bytes * call.size);
  if (with_vote) {
    vote = collectives.Open(vote, payload, bytes, waiter);
  } else if (!collectives.RunLarge(vote,
                                   {.kind = CallKind::kAllGather,
                                    .rank = call.rank,
                                    .size = call.size,
                                    .count = bytes,
                                    .input = payload.data(),
                                    .output = gathered_.data()},
                                   bytes, waiter)) {
    return false;
  }

  const auto payload_of = [&](int member) -> const std::byte* {
    if (!with_vote) return &gathered_[member * bytes];
    return member == call.rank ? payload.data() : collectives.PayloadOf(member);
  };
  uint64_t balance = 0;
  int64_t longest = 0;
  source_offsets_.resize(shares_offsets ? call.size : 0);
  for (int member = 0; member < call.size && vote.agreed(); ++member) {
    const auto word = [&](int64_t index) {
      int64_t value = 0;
      std::memcpy(&value, payload_of(member) + index * kWord, kWord);
      return value;
    };
    balance += word(kBalance);
    longest = std::max(longest, word(kLongest));
    if (shares_offsets) source_offsets_[member] = word(kOffsets + call.rank);
  }
  call.source_offsets = source_offsets_;
  const bool agreed = vote.agreed() && balance == 0;
  const bool all_fit = vote.offer == 1;
  for (int member = 0; member < call.size && agreed && all_fit; ++member) {
    const Piece piece = call.RecvFrom(member);
    CopyBytes(call.output + piece.offset,
              payload_of(member) + head * kWord + call.SourceOffsetIn(member), piece.bytes);
  }
  if (with_vote) collectives.Finish();
  if (agreed && moves && !all_fit) collectives.RunLarge(vote, call, longest, waiter);
  return agreed;
}

}  // namespace rankwise::internal
