#pragma once

#include <map>
#include <optional>
#include <set>

#include "parallel/health/deadlock_detector.h"

namespace rankwise::internal {

// Reports a call that is overdue: once after warn_after, and as a TimeoutError at the timeout.
// It asks the other ranks what they are doing. Whoever asks first writes the one report.
class HangReporter {
 public:
  HangReporter(Health& health, const DeadlockDetector& detector)
      : health_(health), detector_(detector) {}

  // `wait` is the group's oldest call in progress, if any.
  void Watch(GroupStatus& group, const std::optional<Wait>& wait, Seconds warn_after);
  void Forget(const GroupStatus& group) { cases_.erase(group.id()); }
  void Handle(const Query& query);
  void Handle(const Answer& answer);

 private:
  struct Inquiry {
    uint64_t id;
    bool fatal;
    Clock::time_point begun;
    std::vector<int> ranks;
    std::map<int, RankStatus> answers = {};
  };
  struct Case {
    uint64_t key = 0;  // Of the wait.
    Clock::time_point started;
    bool warned = false;  // By this rank or another.
    bool printed = false;
    std::optional<Inquiry> inquiry;
    uint64_t claimed_collective = 0;  // The latest that another rank has asked about.
  };

  Case& CaseOf(const GroupStatus& group, const std::optional<Wait>& wait);
  Inquiry Begin(const GroupStatus& group, const Wait& wait, bool fatal);
  std::string Report(const GroupStatus& group, const Wait& wait, const Inquiry& inquiry) const;

  Health& health_;
  const DeadlockDetector& detector_;
  std::map<uint64_t, Case> cases_;  // By group.
  uint64_t inquiries_ = 0;
};

}  // namespace rankwise::internal
