#include "rankwise/parallel/shm/shm_collectives.h"

#include "rankwise/parallel/host/reduce.h"

namespace rankwise::internal {
namespace {

constexpr int64_t kStageBytes = 256 << 10;

// The bytes per round of a piece of `longest` bytes, when `pieces` share a stage. A few rounds let
// one rank's writing overlap another's reading.
int64_t ChunkBytes(int64_t longest, int pieces) {
  const int64_t wanted = std::max<int64_t>(longest / 4, 8 << 10);
  return std::min(wanted + 63, kStageBytes / pieces) / 64 * 64;
}

}  // namespace

ShmCollectives::ShmCollectives(const Team& team)
    : team_(team), buffers_(team.size()), sources_(team.size()) {
  ControlOf(team_.rank).step.Set(team_.self().salt, 0);
}

ShmCollectives::~ShmCollectives() {
  if (keeps_lane_) team_.arena->ReturnKeptLane();
}

int64_t ShmCollectives::inline_bytes() const {
  // Every rank reads every payload, so a larger team takes smaller ones.
  return std::clamp<int64_t>(kPayloadBytes / team_.size(), 64, kPayloadBytes);
}

Vote ShmCollectives::Open(Vote vote, std::span<const std::byte> payload, int64_t /*stride*/,
                          Waiter& waiter) {
  ++opened_;
  Control::Ballot& own = BallotOf(team_.rank);
  CopyBytes(own.payload, payload.data(), std::ssize(payload));
  own.vote = vote;
  own.number.Set(team_.self().salt, opened_);
  for (int member = 0; member < team_.size(); ++member) {
    if (member == team_.rank) continue;
    const Team::Mate& mate = team_.mates[member];
    const Control::Ballot& ballot = BallotOf(member);
    waiter.Until(mate.group_rank, [&] { return ballot.number.Reached(mate.salt, opened_); });
    vote.Merge(ballot.vote);
  }
  waiter.NoteArrival();
  return vote;
}

void ShmCollectives::AwaitStep(Waiter& waiter) const {
  for (int member = 0; member < team_.size(); ++member) {
    const Team::Mate& mate = team_.mates[member];
    const Counter& step = ControlOf(member).step;
    waiter.Until(mate.group_rank, [&] { return !step.Below(mate.salt, steps_); });
  }
}

void ShmCollectives::Drain(Waiter& waiter) { AwaitStep(waiter); }

std::byte* ShmCollectives::StageOf(int member, int64_t round) const {
  return team_.mates[member].memory + buffers_[member].lane + round % 2 * kStageBytes;
}

std::byte* ShmCollectives::InputOf(int member) const {
  const int64_t offset = buffers_[member].input;
  return offset == Arena::kNowhere ? nullptr : team_.mates[member].memory + offset;
}

std::byte* ShmCollectives::OutputOf(int member) const {
  const int64_t offset = buffers_[member].output;
  return offset == Arena::kNowhere ? nullptr : team_.mates[member].memory + offset;
}

bool ShmCollectives::RunLarge(Vote vote, const Collective& call, int64_t longest, Waiter& waiter) {
  Arena& arena = *team_.arena;
  if (!lane_) {
    lane_ = arena.Take(2 * kStageBytes);
    keeps_lane_ = arena.ReserveKeptLane();
  }
  const Buffers own = {lane_.offset(), arena.OffsetOf(call.input), arena.OffsetOf(call.output)};
  if (!Open(vote, std::as_bytes(std::span(&own, 1)), sizeof(own), waiter).agreed()) {
    Finish();
    return false;
  }
  for (int member = 0; member < team_.size(); ++member) {
    std::memcpy(&buffers_[member], PayloadOf(member), sizeof(Buffers));
  }
  const bool direct = IsReduction(call.kind) ? ReduceDirectly(call) : MoveDirectly(call);
  if (!direct)
    IsReduction(call.kind) ? ReduceStaged(call, waiter) : MoveStaged(call, longest, waiter);
  Finish();
  // Peers must be done with whatever this rank is about to hand back.
  if (direct || !keeps_lane_) AwaitStep(waiter);
  if (!keeps_lane_) lane_ = {};
  return true;
}

bool ShmCollectives::MoveDirectly(const Collective& call) {
  if (call.kind == CallKind::kAllToAll && call.uneven()) return false;
  if (call.kind == CallKind::kGather && OutputOf(call.root) != nullptr) {
    const Piece part = call.Part(call.rank);  // Each rank writes its own, all at once.
    CopyBytes(OutputOf(call.root) + part.offset, call.input, part.bytes);
    return true;
  }
  bool all_outputs = true;
  for (int member = 0; member < call.size; ++member) {
    if (call.Sends(member) && InputOf(member) == nullptr) return false;
    all_outputs &= OutputOf(member) != nullptr;
  }
  if (call.kind == CallKind::kBroadcast && all_outputs) {
    const Piece share = call.Share(call.rank);  // The root's core does its share too.
    for (int member = 0; member < call.size; ++member) {
      CopyBytes(OutputOf(member) + share.offset, InputOf(call.root) + share.offset, share.bytes);
    }
    return true;
  }
  for (int distance = 0; distance < call.size; ++distance) {
    const int member = (call.rank + distance) % call.size;
    const Piece piece = call.RecvFrom(member);
    if (piece.bytes == 0) continue;
    CopyBytes(call.output + piece.offset, InputOf(member) + call.SourceOffset(), piece.bytes);
  }
  return true;
}

bool ShmCollectives::ReduceDirectly(const Collective& call) {
  const bool scatters = call.kind == CallKind::kReduceScatter;
  const Piece share =
      scatters ? call.Part(call.rank) : Collective::EvenShare(call.Whole(), call.rank, call.size);
  destinations_.clear();
  if (call.Receives(call.rank)) destinations_.push_back(call.ResultOf(share));
  for (int member = 0; member < call.size; ++member) {
    if (InputOf(member) == nullptr) return false;
    sources_[member] = InputOf(member) + share.offset;
    if (!call.CollectsShares(member)) continue;
    if (OutputOf(member) == nullptr) return false;
    if (member != call.rank) destinations_.push_back(OutputOf(member) + share.offset);
  }
  ReduceOnHost(call.reduction, sources_, destinations_, share.bytes);
  return true;
}

void ShmCollectives::MoveStaged(const Collective& call, int64_t longest, Waiter& waiter) {
  const bool scatters = call.Scatters();
  const int64_t chunk = ChunkBytes(longest, scatters ? call.size : 1);
  // Where all peers need the same bytes, those are staged once, as if for this one.
  const int any_peer = call.kind == CallKind::kGather ? call.root : (call.rank + 1) % call.size;
  for (int64_t round = 0; round * chunk < longest; ++round) {
    const int64_t done = round * chunk;
    for (int peer = 0; peer < call.size; ++peer) {
      if (peer == call.rank || (!scatters && peer != any_peer)) continue;
      const Piece piece = call.SendTo(peer).Chunk(done, chunk);
      CopyBytes(StageOf(call.rank, round) + (scatters ? peer * chunk : 0),
                call.input + piece.offset, piece.bytes);
    }
    PublishStep();
    const Piece own = call.SendTo(call.rank).Chunk(done, chunk);
    CopyBytes(call.output + call.RecvFrom(call.rank).Chunk(done, chunk).offset,
              call.input + own.offset, own.bytes);
    AwaitStep(waiter);
    for (int peer = 0; peer < call.size; ++peer) {
      if (peer == call.rank) continue;
      const Piece piece = call.RecvFrom(peer).Chunk(done, chunk);
      CopyBytes(call.output + piece.offset,
                StageOf(peer, round) + (scatters ? call.rank * chunk : 0), piece.bytes);
    }
  }
}

// Each rank reduces its share, so its traffic does not grow with the team. A stage has a cell for
// each peer's share of the input; the rank's own cell carries its result of the round before.
void ShmCollectives::ReduceStaged(const Collective& call, Waiter& waiter) {
  const int64_t longest = call.LongestShare();
  const int64_t chunk = ChunkBytes(longest, call.size);
  const int64_t rounds = (longest + chunk - 1) / chunk;
  const bool spreads =
      call.kind == CallKind::kAllReduce || (call.kind == CallKind::kReduce && call.size > 2);
  const bool others_collect = spreads && call.root != call.rank;
  const auto piece_of = [&](int member, int64_t round) {
    return call.Share(member).Chunk(round * chunk, chunk);
  };
  for (int64_t round = 0; round < rounds + (spreads ? 1 : 0); ++round) {
    for (int peer = 0; peer < call.size; ++peer) {
      if (peer == call.rank) continue;
      const Piece piece = piece_of(peer, round);
      CopyBytes(StageOf(call.rank, round) + peer * chunk, call.input + piece.offset, piece.bytes);
    }
    PublishStep();
    AwaitStep(waiter);

    if (const Piece own = piece_of(call.rank, round); own.bytes > 0) {
      for (int member = 0; member < call.size; ++member) {
        sources_[member] = StageOf(member, round) + call.rank * chunk;
      }
      sources_[call.rank] = call.input + own.offset;
      destinations_.clear();
      if (call.Receives(call.rank)) destinations_.push_back(call.ResultOf(own));
      if (others_collect)
        destinations_.push_back(StageOf(call.rank, round + 1) + call.rank * chunk);
      ReduceOnHost(call.reduction, sources_, destinations_, own.bytes);
    }
    if (round == 0 || !spreads || !call.CollectsShares(call.rank)) continue;
    for (int peer = 0; peer < call.size; ++peer) {
      if (peer == call.rank) continue;
      const Piece piece = piece_of(peer, round - 1);
      CopyBytes(call.output + piece.offset, StageOf(peer, round) + peer * chunk, piece.bytes);
    }
  }
}

}  // namespace rankwise::internal
