#pragma once

#include <vector>

#include "parallel/cpu/collectives.h"

namespace rankwise::internal {

// The one collective in which no rank knows another's tables, so that its vote cannot check them.
class UnevenAllToAll {
 public:
  // Checks the tables and, if `moves`, moves the data. Returns false if the members disagree.
  // `one_host` says that they all share memory.
  bool Run(Vote vote, Collective call, bool moves, Collectives& collectives, bool one_host,
           Waiter& waiter);

 private:
  std::vector<int64_t> payload_;
  std::vector<std::byte> gathered_;
  std::vector<int64_t> source_offsets_;
};

}  // namespace rankwise::internal
