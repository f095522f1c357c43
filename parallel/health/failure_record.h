#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "context/mutex.h"
#include "rankwise/context/error.h"
#include "rankwise/context/option_value.h"

namespace rankwise::internal {

// An error, in a form that can be kept and sent.
struct Failure {
  enum class Type : uint8_t { kMismatch, kTimeout, kPeer, kOther };

  Type type = Type::kOther;
  std::string text;
  bool printed = false;  // Some rank has seen to that.

  // As the other ranks get it.
  Failure ForPeers() const { return {type == Type::kOther ? Type::kPeer : type, text, true}; }

  [[noreturn]] void Throw() const;
};

// One entry of the record. Every group that the failure has ended points to it.
struct Incident {
  enum class Scope : uint8_t {
    kGroup,  // It fails the job only if it touches a call, and is cleared with its group.
    kJob,    // It fails the job for good.
  };

  const Failure failure;
  const Scope scope;
  const Seconds at;  // By RunningTime().

  std::atomic<bool> cut_short = false;  // It has ended a call that the program made.
  std::atomic<bool> thrown = false;     // The program has got this very error.
  std::atomic<bool> told = false;       // The program has got this error or a later one.
  std::atomic<bool> logged = false;

  bool FailsTheJob() const { return scope == Scope::kJob || cut_short || thrown; }
};

// The job's one record, on this rank, of what has failed, whether the program has been told, and
// how long ranks that have been told may still take. It is safe on any thread.
//
// Nothing here or below ends the process. That is a policy in job/, which subscribes.
class FailureRecord {
 public:
  // Each is called on the thread that causes the event, with no lock of the record's held.
  struct Subscriber {
    std::function<void(const Failure&)> failed = [](const Failure&) {};
    std::function<void(Seconds grace)> told = [](Seconds) {};
    std::function<void()> recovered = [] {};
    // The program will never be told, or cannot go on, and no rank has any grace left.
    std::function<void(const std::string& reason)> stuck = [](const std::string&) {};
  };

  // Marks a wait in a failed job that nothing can interrupt, such as one inside MPI or NCCL.
  struct Stall {
    std::string reason;
    Seconds since;
    std::atomic<bool> logged = false;
  };

  // Ranks stay this much longer than the grace. See Health::AskPeersToHold().
  static constexpr Seconds kHoldMargin{0.5};

  explicit FailureRecord(Subscriber subscriber) : subscriber_(std::move(subscriber)) {}

  std::shared_ptr<Incident> Add(const Failure& failure, Incident::Scope scope);

  // Forgets the failure of a group that has been destroyed.
  void Clear(const Incident& incident);

  // The first failure that fails the job, if any.
  std::optional<Failure> cause() const;

  // Gives the program the error, which starts its grace.
  [[noreturn]] void Throw(Incident& incident);

  // For a program that has learnt of the failures so far in another way.
  void NoteTold();
  std::optional<Seconds> told_at() const;

  // Prints the failures that have ended a call at least `age` ago, of which the program knows
  // nothing.
  void LogUntold(Seconds age);

  // A peer has been told of a failure, and may take until this time to end.
  void HoldUntil(Seconds time);
  Seconds held_until() const;

  // When the grace of this rank, counted from `since`, and that of every peer will have passed.
  Seconds EndOfGrace(Seconds since) const;

  // The stall lasts for as long as the result does.
  [[nodiscard]] std::shared_ptr<Stall> BeginStall(std::string reason);

  // For the monitor. Tells the subscriber if this rank is stuck.
  void CheckForStuck(int rank);

 private:
  std::vector<std::shared_ptr<Incident>> incidents() const;

  const Subscriber subscriber_;
  mutable Mutex mutex_;
  std::vector<std::shared_ptr<Incident>> incidents_ RW_GUARDED_BY(mutex_);
  std::vector<std::weak_ptr<Stall>> stalls_ RW_GUARDED_BY(mutex_);
  std::optional<Seconds> told_at_ RW_GUARDED_BY(mutex_);
  Seconds held_until_ RW_GUARDED_BY(mutex_){};
};

}  // namespace rankwise::internal
