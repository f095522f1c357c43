#include "parallel/cpu/shm/shm_collectives.h"

#include "parallel/cpu/shm/payload.h"

namespace rankwise::internal {

ShmCollectives::ShmCollectives(const Team& team)
    : team_(team), buffers_(team.size()), sources_(team.size()) {
  ControlOf(team_.rank).step.Set(team_.self().salt, 0);
}

ShmCollectives::~ShmCollectives() {
  if (keeps_lane_) team_.arena->ReturnKeptLane();
}

int64_t ShmCollectives::InlineBytes(CallKind kind) const {
  // Where every rank reads every payload, a larger team takes smaller ones. Where ranks take turns
  // on a core, though, nothing costs as much as another step.
  if (team_.crowded) return kPayloadBytes;
  return std::max<int64_t>((HasRoot(kind) ? kPayloadBytes : kPayloadBytes / 2) / team_.size(), 64);
}

Vote ShmCollectives::Open(Vote vote, std::span<const std::byte> payload, int64_t stride,
                          Waiter& waiter) {
  Post(vote, payload);
  return Collect(vote, stride, waiter);
}

void ShmCollectives::Post(Vote vote, std::span<const std::byte> payload) {
  ++opened_;
  Control::Ballot& own = BallotOf(team_.rank);
  PostPayload(own.payload, payload, payload_stager_);
  own.vote = vote;
  own.number.Set(team_.self().salt, opened_);
}

Vote ShmCollectives::Collect(Vote vote, int64_t stride, Waiter& waiter) const {
  for (int member = 0; member < team_.size(); ++member) {
    if (member == team_.rank) continue;
    const Team::Mate& mate = team_.mates[member];
    const Control::Ballot& ballot = BallotOf(member);
    waiter.Until(mate.group_rank, [&] {
      PrefetchPayload(ballot.payload, stride);
      return ballot.number.Reached(mate.salt, opened_);
    });
    vote.Merge(ballot.vote);
  }
  waiter.NoteArrival();
  return vote;
}

void ShmCollectives::AwaitStep(Waiter& waiter) const {
  for (int member = 0; member < team_.size(); ++member) {
    if (member == team_.rank) continue;
    const Team::Mate& mate = team_.mates[member];
    const Counter& step = ControlOf(member).step;
    waiter.Until(mate.group_rank, [&] { return !step.Below(mate.salt, steps_); });
  }
}

bool ShmCollectives::RunLarge(Vote vote, const Collective& call, int64_t longest, Waiter& waiter) {
  Arena& arena = *team_.arena;
  if (!lane_) {
    lane_ = arena.Take(kLaneBytes);
    keeps_lane_ = arena.ReserveKeptLane();
  }
  KernelChoice& choice = HasRoot(call.kind) ? rooted_choice_ : rootless_choice_;
  const Buffers own = {lane_.offset(), arena.Expose(call.input), arena.Expose(call.output),
                       call.rank == 0 && SuitsKernel(call) && choice.Choose(team_, longest)};
  if (!Open(vote, std::as_bytes(std::span(&own, 1)), sizeof(own), waiter).agreed()) {
    Finish();
    return false;
  }
  for (int member = 0; member < team_.size(); ++member) {
    std::memcpy(&buffers_[member],
                member == call.rank ? static_cast<const void*>(&own) : PayloadOf(member),
                sizeof(own));
  }
  // A reduction in place has just read the lines that it writes.
  const bool rewrites =
      IsReduction(call.kind) && call.Receives(call.rank) &&
      call.ResultOf(call.Share(call.rank)) == call.input + call.Share(call.rank).offset;
  const bool fits_cache = longest * (call.HasParts() ? call.size : 1) < kStreamFromBytes;
  past_cache_ = !rewrites && !fits_cache;

  choice.Start();
  const Way way = ChooseWay(call, fits_cache);
  const bool direct = way != Way::kStaged;
  if (direct) {
    IsReduction(call.kind) ? ReduceDirectly(call, way) : MoveDirectly(call, way);
    for (int member = 0; member < team_.size(); ++member) {
      if (member != call.rank) NeighbourAt(member).RequireStillExposed(buffers_[member].input);
    }
  } else if (call.kind == CallKind::kAllReduce ||
             (call.kind == CallKind::kReduce && call.size > 2)) {
    ReduceAndSpreadStaged(call, waiter);
  } else if (call.kind == CallKind::kBroadcast ||
             (call.kind == CallKind::kAllGather && call.size > 2)) {
    SpreadStaged(call, longest, waiter);
  } else {
    ExchangeStaged(call, longest, waiter);
  }
  if (past_cache_) FinishStreaming();
  Finish();
  // Peers must be done with whatever this rank is about to hand back.
  if (direct || !keeps_lane_) AwaitStep(waiter);
  choice.Stop();
  if (!keeps_lane_) lane_ = {};
  return true;
}

}  // namespace rankwise::internal
