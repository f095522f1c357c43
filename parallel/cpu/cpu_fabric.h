#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "parallel/cpu/shm/neighbour.h"
#include "parallel/transport/tags.h"
#include "parallel/transport/transport.h"

namespace rankwise::internal {

// What connects the job's ranks on the CPU. The job and its open groups share it.
struct CpuFabric {
  std::shared_ptr<Transport> transport;  // It may be null in a world of one.
  std::shared_ptr<Transport> mpi;        // Null unless the ranks met through MPI.
  std::optional<TagRanges> tags;         // Only with a transport.
  std::shared_ptr<Arena> arena;          // Null if this host's ranks share no memory.
  std::map<int, std::unique_ptr<Neighbour>> neighbours;  // By rank.
  bool kernel_copies = false;                            // They work between all of those.
  bool crowded = false;                                  // This host has more ranks than cores.
  // By rank: the lowest rank that it shares memory with, which may be itself.
  std::vector<int> first_neighbour;
};

}  // namespace rankwise::internal
