#include "rankwise/parallel/host/network.h"

#include <algorithm>

#include "rankwise/parallel/shm/shm_pipe.h"

namespace rankwise::internal {

Network::Network(const Team& team, std::vector<mpi::Link> links)
    : team_(team), links_(std::move(links)), slots_(2 * links_.size()) {}

std::unique_ptr<Pipe> Network::NewPipe(const Transfer& transfer) const {
  const auto mate = std::ranges::find(team_.mates, transfer.peer, &Team::Mate::group_rank);
  if (mate == team_.mates.end()) return std::make_unique<mpi::MpiPipe>(links_[transfer.peer]);
  return std::make_unique<ShmPipe>(team_, mate - team_.mates.begin(), transfer.sending);
}

void Network::Abandon() {
  for (Slot* slot : std::exchange(busy_, {})) *slot = {};
}

void Network::Exchange(std::span<Transfer> transfers, Waiter& waiter) {
  successors_.assign(transfers.size(), nullptr);
  for (Transfer& transfer : transfers) {
    Slot& slot = SlotOf(transfer);
    if (slot.current == nullptr) {
      if (!slot.pipe) slot.pipe = NewPipe(transfer);
      slot.current = &transfer;
      slot.heard = false;
      busy_.push_back(&slot);
      slot.pipe->Start(transfer);
    } else {
      successors_[slot.last - transfers.data()] = &transfer;
    }
    slot.last = &transfer;
  }
  const auto needs = [&] {
    std::vector<Need> awaited;
    for (const Slot* slot : busy_) {
      const Transfer& transfer = *slot->current;
      const auto type = transfer.sending ? Need::Type::kRecv : Need::Type::kSend;
      awaited.push_back(transfer.call == nullptr ? waiter.CollectiveNeed(transfer.peer)
                                                 : Need{transfer.peer, type, transfer.number});
    }
    return awaited;
  };
  Clock::time_point* const arrival = waiter.TimeArrival(nullptr);
  const auto advance = [&] {
    if (arrival != nullptr && !std::ranges::all_of(busy_, &Slot::heard)) *arrival = Clock::now();
    return AdvanceAll(transfers);
  };
  while (!busy_.empty()) waiter.UntilAny(needs, advance);
}

bool Network::AdvanceAll(std::span<Transfer> transfers) {
  bool advanced = false;
  for (Slot* slot : busy_) {
    const Transfer& transfer = *slot->current;
    const Pipe::Progress progress = slot->pipe->Advance(transfer);
    advanced |= progress != Pipe::Progress::kNone;
    slot->heard |= progress != Pipe::Progress::kNone;
    if (progress == Pipe::Progress::kMismatch) {
      throw TransferMismatch{
          transfer.peer, {transfer.call->signature, transfer.call->site}, slot->pipe->PeerCall()};
    }
    if (progress != Pipe::Progress::kDone) continue;
    slot->current = successors_[slot->current - transfers.data()];
    if (slot->current != nullptr) slot->pipe->Start(*slot->current);
  }
  if (advanced) std::erase_if(busy_, [](const Slot* slot) { return slot->current == nullptr; });
  return advanced;
}

void Network::Drain(Waiter& waiter) {
  for (size_t index = 0; index < slots_.size(); ++index) {
    const Pipe* pipe = slots_[index].pipe.get();
    if (pipe != nullptr) waiter.Until(static_cast<int>(index / 2), [&] { return pipe->Drained(); });
  }
}

}  // namespace rankwise::internal
