#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "parallel/cpu/pipe.h"
#include "parallel/cpu/shm/neighbours.h"
#include "parallel/cpu/transport_pipe.h"
#include "parallel/health/waiter.h"

namespace rankwise::internal {

// What a user's transfer needs of its peer. One that is not started waits for the next number.
Need NeedOf(const Transfer& transfer, const GroupStatus& group);

// Messages between the members of one group: through shared memory between neighbours, and else
// through the transport.
class Pipes {
 public:
  Pipes(const Neighbours& neighbours, Transport& transport, std::vector<Link> links, int tracks);

  Transport& transport() const { return transport_; }
  const Link& LinkTo(int member) const { return links_[member]; }

  // Starts a transfer, which must stay where it is until it is done. Those in one direction with
  // one peer go in order.
  void Start(Transfer& transfer);
  // The same for a user's transfer, which the monitor must know of.
  void StartCounted(Transfer& transfer, GroupStatus& group);
  // Whether the peer has started a send on the track kInOrder for which no receive is started.
  bool HasUnclaimedSend(int peer);
  // Does what it can without waiting, and returns whether that was anything. Throws MismatchError.
  // It appends the transfers that it finishes to `finished`, unless that is null.
  bool Advance(const GroupStatus& group, std::vector<const Transfer*>* finished = nullptr);
  // Advances until all transfers are done.
  void Finish(Waiter& waiter);

  // After an error, gives up the transfers. Returns whether their buffers are free, and may be
  // asked again. It stops waiting for a world rank for which `is_gone` holds.
  bool Cancel(const std::function<bool(int)>& is_gone);
  // The same for the track of notes. Cancel() does not wait for those, since their buffers are the
  // Matcher's and not the program's.
  bool CancelNotes();

  // Waits until no peer reads this rank's memory.
  void AwaitReaders(Waiter& waiter);

 private:
  struct Slot {
    std::unique_ptr<Pipe> pipe;  // Made at first use.
    Transfer* current = nullptr;
    Transfer* last = nullptr;
    bool heard = false;  // From the peer, in this exchange.
  };

  Slot& SlotOf(const Transfer& transfer) {
    const size_t pair = static_cast<size_t>(transfer.track) * links_.size() + transfer.peer;
    return slots_[2 * pair + (transfer.sending ? 1 : 0)];
  }
  int PeerOf(const Slot& slot) const { return (&slot - slots_.data()) / 2 % links_.size(); }
  Track TrackOf(const Slot& slot) const {
    return static_cast<Track>((&slot - slots_.data()) / 2 / links_.size());
  }
  std::unique_ptr<Pipe> NewPipe(const Transfer& transfer) const;

  const Neighbours& neighbours_;
  Transport& transport_;
  std::vector<Link> links_;
  std::vector<Slot> slots_;
  std::vector<Slot*> busy_;
};

}  // namespace rankwise::internal
