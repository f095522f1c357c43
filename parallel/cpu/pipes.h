#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "parallel/cpu/pipe.h"
#include "parallel/cpu/shm/neighbours.h"
#include "parallel/cpu/transport_pipe.h"
#include "parallel/health/waiter.h"

namespace rankwise::internal {

// What a user's transfer needs of its peer.
inline Need NeedOf(const Transfer& transfer) {
  return {transfer.peer, transfer.sending ? Need::Type::kRecv : Need::Type::kSend, transfer.number};
}

// Messages between the members of one group: through shared memory between neighbours, and else
// through the transport.
class Pipes {
 public:
  Pipes(const Neighbours& neighbours, Transport& transport, std::vector<Link> links);

  Transport& transport() const { return transport_; }
  const Link& LinkTo(int member) const { return links_[member]; }

  // Starts a transfer, which must stay where it is until it is done. Those in one direction with
  // one peer go in order.
  void Start(Transfer& transfer);
  // Does what it can without waiting, and returns whether that was anything. Throws MismatchError.
  // It appends the transfers that it finishes to `finished`, unless that is null.
  bool Advance(const GroupStatus& group, std::vector<const Transfer*>* finished = nullptr);
  // Advances until all transfers are done.
  void Finish(Waiter& waiter);

  // After an error, gives up the transfers. Returns whether their buffers are free, and may be
  // asked again. It stops waiting for a world rank for which `is_gone` holds.
  bool Cancel(const std::function<bool(int)>& is_gone);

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
    return slots_[2 * transfer.peer + (transfer.sending ? 1 : 0)];
  }
  std::unique_ptr<Pipe> NewPipe(const Transfer& transfer) const;

  const Neighbours& neighbours_;
  Transport& transport_;
  std::vector<Link> links_;
  std::vector<Slot> slots_;
  std::vector<Slot*> busy_;
};

}  // namespace rankwise::internal
