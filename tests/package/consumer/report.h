#pragma once

#include <rankwise/rankwise.h>

#include <cstdio>

// Prints the sum over ranks of rank + 2, rank + 1 and rank.
inline void Report(const rankwise::Job& job) {
  const rankwise::Tensor sums =
      rankwise::ReverseV2(rankwise::Range(job.rank(), job.rank() + 3, 1), {0});
  job.world().AllReduce(sums);
  const std::vector<int> values = sums.ToVector<int>();
  std::printf("rank %d of %d: %d %d %d\n", job.rank(), job.size(), values[0], values[1], values[2]);
}
