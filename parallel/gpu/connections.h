#pragma once

#include <cstdint>
#include <span>
#include <unordered_set>
#include <vector>

#include "rankwise/parallel/call.h"

namespace rankwise::internal {

// What one communicator is known to have connected.
//
// NCCL connects at first use, and blocks the host until the peers do. Nothing could throw from
// there, so a call that may connect is checked before it is launched. Transfers connect for each
// peer and direction. Collectives connect for each algorithm, which NCCL picks by a cost model of
// its own, so only the very same calls are sure to get the same one again.
class Connections {
 public:
  Connections(int rank, int size) : rank_(rank), size_(size), transfers_(2 * size) {}

  // Also notes the calls as made.
  bool MayConnect(std::span<const CallData> calls);

 private:
  bool IsNewTransfer(int peer, bool sending);
  bool AreNewCollectives(uint64_t hash);

  int rank_;
  int size_;
  std::vector<bool> transfers_;
  std::unordered_set<uint64_t> collectives_;
};

}  // namespace rankwise::internal
