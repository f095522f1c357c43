#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "parallel/health/deadlock_detector.h"
#include "parallel/health/hang_reporter.h"
#include "runtime/helper_thread.h"

namespace rankwise::internal {

// The thread that watches this rank's calls and its neighbours' processes, and answers the other
// ranks' monitors. It never calls CUDA and never waits for a peer.
class Monitor {
 public:
  explicit Monitor(Health& health)
      : health_(health), detector_(health), reporter_(health, detector_) {}
  ~Monitor();

  // If this throws, the rank still has to leave its job, and its waits do the monitor's work.
  void Start();

 private:
  // Each returns whether something is going on that deserves another look soon.
  bool Tick();
  bool WatchGroups();

  void Handle(const Notice& notice);
  void WatchPeers();
  void ReportDeath(const Loss& loss, bool speaks);
  void AskPeersToHold();

  Health& health_;
  DeadlockDetector detector_;
  HangReporter reporter_;
  std::vector<std::shared_ptr<GroupStatus>> groups_;
  std::optional<Seconds> held_for_;  // The time of telling that the peers last heard of.
  uint64_t context_version_ = 0;
  Seconds warn_after_{};
  std::optional<HelperThread> thread_;  // Last, so that it stops first.
};

}  // namespace rankwise::internal
