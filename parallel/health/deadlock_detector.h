#pragma once

#include <map>
#include <string>

#include "parallel/health/health.h"

namespace rankwise::internal {

// Finds out early that a wait cannot end: because the awaited rank has left, has failed or is
// making another group, or because ranks wait for each other in a circle.
//
// This is the edge chasing of Chandy, Misra and Haas. A waiting rank sends a probe to each rank
// that it needs. One that has not made the needed call, and is itself blocked, passes the probe on.
// A probe that comes back to the very wait that sent it has found a cycle. Probes pass only through
// higher ranks, so each cycle is found by its lowest.
class DeadlockDetector {
 public:
  explicit DeadlockDetector(Health& health) : health_(health) {}

  void Watch(const GroupStatus& group, const Wait& wait);
  void Forget(const GroupStatus& group) { probed_.erase(group.id()); }
  void Handle(Probe probe);

  // The report of a cycle that this wait is in, or nothing.
  std::string CycleOf(const GroupStatus& group, const Wait& wait) const;

 private:
  struct Probed {
    uint64_t serial = 0;
    Clock::time_point last;
    std::string cycle;
  };

  void Pass(Probe probe, const GroupStatus& group, const Wait& wait) const;
  void ReportDeparture(GroupStatus& group, const Probe& probe, const std::string& how) const;
  void ReportOtherCreation(GroupStatus& creations, const Wait& wait, const Probe& probe) const;
  void NoteEarlierGroup(Probe& probe) const;
  void SettleDispute(const Probe& probe) const;
  std::shared_ptr<GroupStatus> FindBlocker(const std::shared_ptr<GroupStatus>& needed,
                                           Probe& probe) const;
  void ReportCycle(GroupStatus& group, const Wait& wait, const Probe& probe);

  Health& health_;
  std::map<uint64_t, Probed> probed_;  // By group.
};

}  // namespace rankwise::internal
