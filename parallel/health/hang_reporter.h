#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "parallel/health/deadlock_detector.h"

namespace rankwise::internal {

// Keeps the clock of each group's current call. It reports a call that is overdue: once after
// warn_after, and as a TimeoutError at the timeout. For that it asks the other ranks what they are
// doing. Whoever asks first writes the one report.
class HangReporter {
 public:
  HangReporter(Health& health, const DeadlockDetector& detector)
      : health_(health), detector_(detector) {}

  // `wait` is the group's oldest call in progress, if any.
  void Watch(GroupStatus& group, const std::optional<Wait>& wait, Seconds warn_after);
  void Forget(const GroupStatus& group) { cases_.erase(group.id()); }

  // For a rank that has left and waits for the others to do the same. That has no timeout.
  void WatchDeparture(const Health::Departure& departure, Seconds warn_after);

  void Handle(const Query& query);
  void Handle(const Answer& answer);

 private:
  // One round of questions to other ranks.
  struct Inquiry {
    uint64_t id;
    bool fatal;
    Seconds begun;
    Seconds waited;  // What the report says.
    std::vector<int> ranks;
    std::map<int, RankStatus> answers = {};

    bool IsOver() const;
  };

  // What is known of one wait. All times are by RunningTime().
  struct Case {
    uint64_t key = 0;  // Of the wait, or 0 if there is none.
    Seconds first_seen{};
    Seconds last_seen{};
    Seconds awaited_for{};  // The part of that time in which the program was held up.
    bool polled = false;
    bool warned = false;  // By this rank or another.
    bool printed = false;
    std::optional<Inquiry> inquiry = {};
    uint64_t claimed_collective = 0;  // The latest that another rank has asked about.
  };

  using RanksByState = std::map<std::string, std::vector<int>>;

  Case& CaseOf(const GroupStatus& group, const std::optional<Wait>& wait);
  Inquiry Ask(std::vector<int> ranks, Query query, bool fatal, Seconds waited);
  std::string Report(const GroupStatus& group, const Wait& wait, const Inquiry& inquiry) const;
  std::string Lines(const RanksByState& missing) const;

  Health& health_;
  const DeadlockDetector& detector_;
  std::map<uint64_t, Case> cases_;  // By group. The job's end has GroupStatus::kNoId.
  uint64_t inquiries_ = 0;
};

}  // namespace rankwise::internal
