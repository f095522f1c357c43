#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

#include "rankwise/rankwise.h"

// Microseconds per call of each contestant: the median over rounds in which they take turns. Each
// turn begins with `prepare`, which is not timed.
inline std::vector<double> Race(
    const rankwise::Communicator& world, int calls,
    const std::vector<std::function<void()>>& contestants,
    const std::function<void(size_t)>& prepare = [](size_t /*contestant*/) {}, int rounds = 101) {
  std::vector<std::vector<double>> times(contestants.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < contestants.size(); ++i) {
      prepare(i);
      world.Barrier();
      world.Barrier();
      const auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < calls; ++call) contestants[i]();
      times[i].push_back(rankwise::Seconds(std::chrono::steady_clock::now() - start).count() * 1e6 /
                         calls);
      world.Barrier();
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& samples : times) {
    world.AllReduce(samples, {.op = rankwise::ReduceOp::kMax});
    std::ranges::sort(samples);
    medians.push_back(samples[rounds / 2]);
  }
  return medians;
}

// The caller's time for a small AllReduce on the GPU: through NCCL alone, and through Rankwise on a
// Tensor, on borrowed memory, and asynchronously with a Wait().
std::vector<double> GpuCallMicroseconds(const rankwise::Communicator& world);
