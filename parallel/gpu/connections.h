#pragma once

#include <cstdint>
#include <span>
#include <unordered_set>
#include <vector>

#include "rankwise/parallel/call.h"

namespace rankwise::internal {

// Whether NCCL may block the host in some calls, until the peers are inside NCCL too. Nothing could
// throw from there, so such calls are checked before they are launched.
//
// One check is not enough for that. A peer may have voted long ago, and then have left with another
// group's error, and its vote would still be there. So the ranks confirm with a second exchange,
// which only a peer that is still waiting takes part in.
struct Blocking {
  bool here = false;                  // On this rank.
  bool confirms_collectives = false;  // All members work this out alike.
  std::vector<size_t> new_transfers;  // The positions of those to confirm, as their peers do.
};

// What one communicator is known to have connected.
//
// Transfers connect for each peer and direction. Collectives connect for each algorithm, which NCCL
// picks by a cost model of its own, so only the very same calls are sure to get the same one again.
class Connections {
 public:
  Connections(int rank, int size);

  // Also notes the calls as made.
  Blocking Examine(std::span<const CallData> calls);

 private:
  bool IsNewTransfer(int peer, bool sending);
  bool AreNewCollectives(uint64_t hash);

  int rank_;
  int size_;
  bool may_have_nvls_;
  std::vector<bool> transfers_;
  std::unordered_set<uint64_t> collectives_;
};

}  // namespace rankwise::internal
