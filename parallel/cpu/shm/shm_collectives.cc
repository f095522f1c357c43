#include "parallel/cpu/shm/shm_collectives.h"

#include "parallel/cpu/shm/payload.h"

namespace rankwise::internal {

ShmCollectives::ShmCollectives(const Neighbours& neighbours)
    : neighbours_(neighbours), buffers_(neighbours.size()), sources_(neighbours.size()) {
  ControlOf(neighbours_.rank).step.Set(neighbours_.self().salt, 0);
}

ShmCollectives::~ShmCollectives() {
  if (keeps_staging_) neighbours_.arena->ReturnKeptStaging();
  if (neighbours_.gate->closed()) staging_.Quarantine();
}

int64_t ShmCollectives::InlineBytes(CallKind kind) const {
  // Where every rank reads every payload, more ranks take smaller ones. Where ranks take turns
  // on a core, though, nothing costs as much as another step.
  if (neighbours_.crowded) return kPayloadBytes;
  return std::max<int64_t>((HasRoot(kind) ? kPayloadBytes : kPayloadBytes / 2) / neighbours_.size(),
                           64);
}

Vote ShmCollectives::Open(Vote vote, std::span<const std::byte> payload, int64_t stride,
                          Waiter& waiter) {
  ++opened_;
  Control::Ballot& own = BallotOf(neighbours_.rank);
  WritePayload(own.payload, payload, payload_stager_);
  own.vote = vote;
  own.number.Set(neighbours_.self().salt, opened_);

  for (int member = 0; member < neighbours_.size(); ++member) {
    if (member == neighbours_.rank) continue;
    const Neighbours::Member& other = neighbours_.members[member];
    const Control::Ballot& ballot = BallotOf(member);
    waiter.Until(other.group_rank, [&] {
      PrefetchPayload(ballot.payload, stride);
      return ballot.number.Reached(other.salt, opened_);
    });
    vote.Merge(ballot.vote);
  }
  waiter.NoteArrival();
  return vote;
}

void ShmCollectives::AwaitStep(Waiter& waiter) const {
  for (int member = 0; member < neighbours_.size(); ++member) {
    if (member == neighbours_.rank) continue;
    const Neighbours::Member& other = neighbours_.members[member];
    const Counter& step = ControlOf(member).step;
    waiter.Until(other.group_rank, [&] { return !step.Below(other.salt, steps_); });
  }
}

bool ShmCollectives::RunLarge(Vote vote, const Collective& call, int64_t longest, Waiter& waiter) {
  Arena& arena = *neighbours_.arena;
  Gate& gate = *neighbours_.gate;
  if (!staging_) {
    staging_ = arena.Take(kStagingBytes);
    keeps_staging_ = arena.ReserveKeptStaging();
  }
  KernelChoice& choice = HasRoot(call.kind) ? rooted_choice_ : rootless_choice_;
  const Buffers own = {staging_.position(), gate.Expose(call.input, call.InputBytes()),
                       gate.Expose(call.output, call.OutputBytes()),
                       call.rank == 0 && SuitsKernel(call) && choice.Choose(neighbours_, longest)};
  if (!Open(vote, std::as_bytes(std::span(&own, 1)), sizeof(own), waiter).agreed()) {
    Finish();
    return false;
  }
  for (int member = 0; member < neighbours_.size(); ++member) {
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
    RunDirectly(call, way);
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
  if (direct || !keeps_staging_) AwaitStep(waiter);
  if (way == Way::kSendersWrite)
    gate.RequireStillShared(own.output, call.output, call.OutputBytes());
  choice.Stop();
  if (!keeps_staging_) staging_ = {};
  return true;
}

}  // namespace rankwise::internal
