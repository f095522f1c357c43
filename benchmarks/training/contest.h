#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

// Each contestant's median seconds per call. They take turns, so that noise falls on all alike.
// `fence` comes before and after each round's calls.
inline std::vector<double> Contest(const std::vector<std::function<void()>>& contestants,
                                   int rounds, int calls, const std::function<void()>& fence) {
  std::vector<std::vector<double>> times(contestants.size());
  for (int round = -2; round < rounds; ++round) {  // The first two warm up.
    for (size_t i = 0; i < contestants.size(); ++i) {
      fence();
      const auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < calls; ++call) contestants[i]();
      fence();
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      if (round >= 0) times[i].push_back(time.count() / calls);
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& own : times) {
    std::ranges::sort(own);
    medians.push_back(own[own.size() / 2]);
  }
  return medians;
}
