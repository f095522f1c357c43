#pragma once

#include <cstdint>

// Counts the reductions that this process gives NCCL. The program must link Rankwise statically,
// with --wrap for ncclAllReduce, ncclReduce and ncclReduceScatter.
struct NcclTraffic {
  int64_t calls = 0;
  int64_t input_bytes = 0;
};

// Returns the traffic since it was last taken.
NcclTraffic TakeNcclTraffic();
