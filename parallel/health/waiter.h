#pragma once

#include <optional>
#include <vector>

#include "parallel/health/health.h"
#include "runtime/backoff.h"

namespace rankwise::internal {

// How a group's current call waits for its peers. Once a wait is long, it tells the monitor whom it
// needs, and throws if the group has failed; so no wait outlasts the timeout.
class Waiter {
 public:
  Waiter(GroupStatus& group, Backoff::Style style) : group_(group), style_(style) {}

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
    std::optional<Health::LongWait> long_wait;
    while (!ready()) {
      if (!backoff.Pause()) continue;
      if (!long_wait) {
        long_wait.emplace(group_.health(), &group_);
        group_.SetNeeds(needs());
      }
      long_wait->Tick();
      if (group_.failed()) group_.failure().Throw();
    }
    if (long_wait) group_.SetNeeds({});
  }

 private:
  GroupStatus& group_;
  Backoff::Style style_;
  Clock::time_point* arrival_ = nullptr;
};

// Polls `ready` on behalf of a caller whose wait others bound: one for an earlier call of `group`
// or, with none, for calls on the GPU.
template <class Ready>
void AwaitEarlierCalls(Health& health, const GroupStatus* group, const Ready& ready) {
  Backoff backoff(Backoff::Style::kYield);
  std::optional<Health::LongWait> long_wait;
  while (!ready()) {
    if (!backoff.Pause()) continue;
    if (!long_wait) long_wait.emplace(health, group);
    long_wait->Tick();
  }
}

}  // namespace rankwise::internal
