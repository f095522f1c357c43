#pragma once

#include <map>
#include <memory>
#include <vector>

#include "parallel/cpu/shm/neighbour.h"
#include "parallel/transport/mpi/mpi_transport.h"

namespace rankwise::internal {

// What connects the job's ranks on the CPU. It lasts as long as the job.
struct CpuFabric {
  std::unique_ptr<mpi::Session> session;  // Null in a world of one.
  std::shared_ptr<Arena> arena;           // Null if this host's ranks share no memory.
  std::map<int, Neighbour> neighbours;    // By rank.
  bool crowded = false;                   // This host has more ranks than cores.
  std::vector<int> island;                // By rank: the lowest rank that it shares memory with.
};

}  // namespace rankwise::internal
