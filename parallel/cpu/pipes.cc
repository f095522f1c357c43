#include "parallel/cpu/pipes.h"

#include <algorithm>

#include "parallel/cpu/shm/shm_pipe.h"
#include "parallel/health/mismatch_report.h"

namespace rankwise::internal {

namespace {

Need::Type OwnSideOf(const Transfer& transfer) {
  return Need::TypeOfTransfer(transfer.sending, transfer.track == Track::kTagged);
}

}  // namespace

Need NeedOf(const Transfer& transfer, const GroupStatus& group) {
  return {transfer.peer, Need::TypeOfTransfer(!transfer.sending, transfer.track == Track::kTagged),
          transfer.number.value_or(group.TransfersWith(transfer.peer, OwnSideOf(transfer)) + 1)};
}

Pipes::Pipes(const Neighbours& neighbours, Transport& transport, std::vector<Link> links,
             int tracks)
    : neighbours_(neighbours),
      transport_(transport),
      links_(std::move(links)),
      slots_(2 * links_.size() * tracks) {}

std::unique_ptr<Pipe> Pipes::NewPipe(const Transfer& transfer) const {
  const auto other =
      std::ranges::find(neighbours_.members, transfer.peer, &Neighbours::Member::group_rank);
  if (other == neighbours_.members.end())
    return std::make_unique<TransportPipe>(transport_, links_[transfer.peer], transfer.track);
  return std::make_unique<ShmPipe>(neighbours_, other - neighbours_.members.begin(),
                                   transfer.sending, transfer.track);
}

bool Pipes::Cancel(const std::function<bool(int)>& is_gone) {
  std::erase_if(busy_, [&](Slot* slot) {
    return TrackOf(*slot) == Track::kNotes || slot->pipe->Cancel() ||
           is_gone(links_[PeerOf(*slot)].peer);
  });
  return busy_.empty();
}

bool Pipes::CancelNotes() {
  bool free = true;
  for (const Slot& slot : slots_) {
    if (slot.pipe && TrackOf(slot) == Track::kNotes) free &= slot.pipe->Cancel();
  }
  return free;
}

void Pipes::StartCounted(Transfer& transfer, GroupStatus& group) {
  transfer.number = group.CountTransfer(transfer.peer, OwnSideOf(transfer));
  Start(transfer);
}

bool Pipes::HasUnclaimedSend(int peer) {
  const Transfer receive = {.peer = peer, .sending = false, .data = nullptr, .bytes = 0};
  Slot& slot = SlotOf(receive);
  if (!slot.pipe) slot.pipe = NewPipe(receive);
  return slot.current == nullptr && slot.pipe->PeerHasStarted();
}

void Pipes::Start(Transfer& transfer) {
  Slot& slot = SlotOf(transfer);
  if (slot.current == nullptr) {
    if (!slot.pipe) slot.pipe = NewPipe(transfer);
    slot.current = &transfer;
    slot.heard = false;
    busy_.push_back(&slot);
    slot.pipe->Start(transfer);
  } else {
    slot.last->next = &transfer;
  }
  slot.last = &transfer;
}

void Pipes::Finish(Waiter& waiter) {
  const auto needs = [&] {
    std::vector<Need> awaited;
    for (const Slot* slot : busy_) {
      const Transfer& transfer = *slot->current;
      awaited.push_back(transfer.call == nullptr ? waiter.CollectiveNeed(transfer.peer)
                                                 : NeedOf(transfer, waiter.group()));
    }
    return awaited;
  };
  Clock::time_point* const arrival = waiter.TimeArrival(nullptr);
  const auto advance = [&] {
    if (arrival != nullptr && !std::ranges::all_of(busy_, &Slot::heard)) *arrival = Clock::now();
    return Advance(waiter.group());
  };
  while (!busy_.empty()) waiter.UntilAny(needs, advance);
}

bool Pipes::Advance(const GroupStatus& group, std::vector<const Transfer*>* finished) {
  bool advanced = false;
  for (Slot* slot : busy_) {
    Transfer& transfer = *slot->current;
    const Pipe::Progress progress = slot->pipe->Advance(transfer);
    advanced |= progress != Pipe::Progress::kNone;
    slot->heard |= progress != Pipe::Progress::kNone;
    if (progress == Pipe::Progress::kMismatch) {
      throw MismatchError(ReportTransferMismatch(group, transfer.peer,
                                                 {transfer.call->signature, transfer.call->site},
                                                 slot->pipe->PeerCall()));
    }
    if (progress != Pipe::Progress::kDone) continue;
    transfer.done = true;
    if (finished != nullptr) finished->push_back(&transfer);
    slot->current = transfer.next;
    if (slot->current != nullptr) slot->pipe->Start(*slot->current);
  }
  if (advanced) std::erase_if(busy_, [](const Slot* slot) { return slot->current == nullptr; });
  return advanced;
}

// The track of notes is left out, since a receive for the next note is always open there. That is
// safe, because a peer has read the notes about a transfer before it finishes that transfer.
void Pipes::AwaitReaders(Waiter& waiter) {
  for (const Slot& slot : slots_) {
    if (slot.pipe && TrackOf(slot) != Track::kNotes)
      waiter.Until(PeerOf(slot), [&] { return slot.pipe->PeerIsDone(); });
  }
}

}  // namespace rankwise::internal
