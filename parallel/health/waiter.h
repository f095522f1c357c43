#pragma once

#include <map>
#include <optional>
#include <thread>
#include <vector>

#include "parallel/health/health.h"
#include "runtime/backoff.h"

// Every wait of a call goes through this file, which is how the monitor learns of it.
namespace rankwise::internal {

// What a wait means for the timeout of its group's current call.
struct Demand {
  // Whether the program is held up. Only then does that call's clock run.
  bool counts = true;
  // The own timeout of the call that the program waits for. It also bounds the wait for each
  // earlier call.
  Seconds limit = kForever;
};

// For a library thread that moves calls on, and for a wait that has a bound of its own.
inline constexpr Demand kNoDemand = {.counts = false};

// Marks this thread as blocked by a group's current call or, with none, by the GPU's calls.
class LongWait {
 public:
  LongWait(Health& health, GroupStatus* group, Demand demand);
  ~LongWait();

  LongWait(const LongWait&) = delete;
  LongWait& operator=(const LongWait&) = delete;

  // The waiting thread calls this between its polls.
  void Tick();

 private:
  Health& health_;
  GroupStatus* const demanded_;  // Null unless the wait counts.
  const Seconds deadline_;
  bool overdue_ = false;
  std::multimap<std::thread::id, uint64_t>::iterator entry_;
};

// How a group's current call waits for its peers. Once a wait is long, it tells the monitor whom it
// needs, and throws if the group has failed; so no wait outlasts the timeout.
class Waiter {
 public:
  Waiter(GroupStatus& group, Backoff::Style style, Demand demand = {})
      : group_(group), style_(style), demand_(demand) {}

  GroupStatus& group() const { return group_; }

  Need CollectiveNeed(int peer) const {
    return {peer, Need::Type::kCollective, group_.current_call().collectives};
  }

  // For the timeline: has the next NoteArrival(), which says that all peers have come, store its
  // time in `*at`. Returns the earlier request.
  Clock::time_point* TimeArrival(Clock::time_point* at) { return std::exchange(arrival_, at); }
  void NoteArrival() {
    if (arrival_ != nullptr) [[unlikely]]
      *TimeArrival(nullptr) = Clock::now();
  }

  // Polls `ready`, which depends on `peer` getting on with the current collective.
  template <class Ready>
  void Until(int peer, const Ready& ready) {
    UntilAny([&] { return std::vector{CollectiveNeed(peer)}; }, ready);
  }

  // Polls `ready`, which depends on what `needs()` lists.
  template <class Needs, class Ready>
  void UntilAny(const Needs& needs, const Ready& ready) {
    group_.PublishCall();
    // Most waits end within a few transfers of a cache line, which a pause would outlast.
    for (int polls = style_ == Backoff::Style::kSpin ? 256 : 0; polls > 0; --polls) {
      if (ready()) return;
    }
    Backoff backoff(style_);
    std::optional<LongWait> long_wait;
    while (!ready()) {
      if (!backoff.Pause()) continue;
      if (!long_wait) {
        long_wait.emplace(group_.health(), &group_, demand_);
        group_.SetNeeds(needs());
      }
      long_wait->Tick();
      // This is not yet the error that the program gets. The call's lane catches it.
      if (group_.failed()) group_.incident().failure.Throw();
    }
    if (long_wait) group_.SetNeeds({});
  }

 private:
  GroupStatus& group_;
  Backoff::Style style_;
  Demand demand_;
  Clock::time_point* arrival_ = nullptr;
};

// Polls `ready`, which depends on calls that other threads are running: those of `group` or, with
// none, those on the GPU. Their timeouts bound this wait.
template <class Ready>
void PollUntil(Health& health, GroupStatus* group, Demand demand, const Ready& ready) {
  Backoff backoff(Backoff::Style::kYield);
  std::optional<LongWait> long_wait;
  while (!ready()) {
    if (!backoff.Pause()) continue;
    if (!long_wait) long_wait.emplace(health, group, demand);
    long_wait->Tick();
  }
}

}  // namespace rankwise::internal
