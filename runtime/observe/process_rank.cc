#include "runtime/observe/process_rank.h"

#include <atomic>

#include "context/launcher.h"

namespace rankwise::internal {
namespace {

std::atomic<int> rank_in_job = -1;

}  // namespace

int ProcessRank() {
  if (rank_in_job >= 0) return rank_in_job;
  const std::optional<Launcher> launcher = FindLauncher();
  return launcher ? launcher->rank : 0;
}

void SetProcessRank(int rank) { rank_in_job = rank; }

}  // namespace rankwise::internal
