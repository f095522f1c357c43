#pragma once

#include <set>

#include "parallel/health/deadlock_detector.h"
#include "parallel/health/hang_reporter.h"
#include "runtime/helper_thread.h"

namespace rankwise::internal {

// The thread that watches this rank's calls and its neighbours' processes, and answers the other
// ranks' monitors. It never calls CUDA and never waits for a peer.
class Monitor {
 public:
  explicit Monitor(Health& health);

 private:
  // Each returns whether something is going on that deserves another look soon.
  bool Tick();
  bool HandleMessages();
  bool WatchGroups();
  void WatchNeighbours();
  void WatchFailure(const GroupStatus& group);

  Health& health_;
  DeadlockDetector detector_;
  HangReporter reporter_;
  std::vector<std::shared_ptr<GroupStatus>> groups_;
  std::set<int> dead_;
  std::set<std::string> printed_;
  uint64_t context_version_ = 0;
  Seconds warn_after_{};
  HelperThread thread_;  // Last, so that it stops first.
};

}  // namespace rankwise::internal
