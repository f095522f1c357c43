#include "parallel/cpu/pipes.h"

#include <algorithm>

#include "parallel/cpu/shm/shm_pipe.h"
#include "parallel/health/mismatch_report.h"

namespace rankwise::internal {

Pipes::Pipes(const Neighbours& neighbours, Transport& transport, std::vector<Link> links)
    : neighbours_(neighbours),
      transport_(transport),
      links_(std::move(links)),
      slots_(2 * links_.size()) {}

std::unique_ptr<Pipe> Pipes::NewPipe(const Transfer& transfer) const {
  const auto other =
      std::ranges::find(neighbours_.members, transfer.peer, &Neighbours::Member::group_rank);
  if (other == neighbours_.members.end())
    return std::make_unique<TransportPipe>(transport_, links_[transfer.peer]);
  return std::make_unique<ShmPipe>(neighbours_, other - neighbours_.members.begin(),
                                   transfer.sending);
}

bool Pipes::Cancel(const std::function<bool(int)>& is_gone) {
  std::erase_if(busy_, [&](Slot* slot) {
    return slot->pipe->Cancel() || is_gone(links_[(slot - slots_.data()) / 2].peer);
  });
  return busy_.empty();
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
                                                 : NeedOf(transfer));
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

void Pipes::AwaitReaders(Waiter& waiter) {
  for (size_t index = 0; index < slots_.size(); ++index) {
    const Pipe* pipe = slots_[index].pipe.get();
    if (pipe != nullptr)
      waiter.Until(static_cast<int>(index / 2), [&] { return pipe->PeerIsDone(); });
  }
}

}  // namespace rankwise::internal
