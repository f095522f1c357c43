#pragma once

#include <memory>
#include <span>
#include <vector>

#include "rankwise/parallel/host/pipe.h"
#include "rankwise/parallel/monitor/waiter.h"
#include "rankwise/parallel/mpi/mpi_pipe.h"
#include "rankwise/parallel/shm/team.h"

namespace rankwise::internal {

// Two ends of a user's transfer do not match.
struct TransferMismatch {
  int peer;
  CallRecord own;
  CallRecord theirs;
};

// Messages between the members of one group: through shared memory within the team, else MPI.
class Network {
 public:
  Network(const Team& team, std::vector<mpi::Link> links);

  const mpi::Link& LinkTo(int member) const { return links_[member]; }

  // Carries out all the transfers at once; those in one direction with one peer go in order.
  // Throws TransferMismatch.
  void Exchange(std::span<Transfer> transfers, Waiter& waiter);

  // After an Exchange() has thrown, makes MPI let go of the transfers' buffers.
  void Abandon();

  // Waits until no peer reads this rank's memory.
  void Drain(Waiter& waiter);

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
  bool AdvanceAll(std::span<Transfer> transfers);

  const Team& team_;
  std::vector<mpi::Link> links_;
  std::vector<Slot> slots_;
  std::vector<Slot*> busy_;
  std::vector<Transfer*> successors_;  // For each transfer, the next in its pipe.
};

}  // namespace rankwise::internal
