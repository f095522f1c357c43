#pragma once

#include "tests/faults/scenario.h"
#include "tests/simulated_gpu/simulated_gpu.h"

// The real NCCL's kernels are inert here, so these scenarios look at what returns and what is
// thrown, and never at values.
namespace faults {

using Variables = std::map<std::string, std::string>;

inline Variables SingleCard(Variables more = {}) {
  more.insert({{"RANKWISE_SINGLE_CARD", "1"}, {"SIMULATED_GPU_COUNT", "1"}});
  return more;
}

inline Texts FromEachRank(int ranks, const std::string& words) {
  Texts lines(ranks);
  for (int rank = 0; rank < ranks; ++rank) lines[rank] = fmt::format("rank {} {}", rank, words);
  return lines;
}

// The real NCCL is slow to start and to abort when many ranks share few cores, so the grace is
// long. A scenario also fails if it turns out to have run on the simulated NCCL.
inline bool RegisterOnRealNccl(std::vector<Scenario> scenarios) {
  for (Scenario& scenario : scenarios) {
    scenario.variables.emplace("RANKWISE_GRACE", "20");
    scenario.program = [program = scenario.program] {
      program();
      Expect(simulated_gpu::CurrentUsage().communicators_created == 0, "NCCL is the real one");
    };
  }
  return Register(scenarios);
}

}  // namespace faults
