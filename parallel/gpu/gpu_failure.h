#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "parallel/health/health.h"

namespace rankwise::internal {

// The first failure of a group that has a call in flight on the GPU. Any later work may use that
// call's result, and only an abort of all communicators frees the streams, so it fails every group.
class GpuFailure {
 public:
  using Groups = std::vector<std::shared_ptr<GroupStatus>>;

  GpuFailure(Health& health, std::function<Groups()> groups_in_flight)
      : health_(health), groups_in_flight_(std::move(groups_in_flight)) {}

  // For a group that has failed.
  void Set(const std::shared_ptr<GroupStatus>& group) {
    std::call_once(once_, [&] {
      const Failure& failure = group->incident().failure;
      group->incident().cut_short = true;
      health_.FailEveryGroup(failure);
      // The abort will release these groups' kernels on the peers too, which must not take what
      // they leave behind for a result.
      for (const std::shared_ptr<GroupStatus>& other : groups_in_flight_()) {
        health_.notifier().Announce(other->members().ranks(),
                                    GroupFailure{other->id(), failure.ForPeers()});
      }
      group_ = group;
      happened_ = true;
    });
  }

  bool has_happened() const { return happened_.load(std::memory_order_acquire); }
  const GroupStatus& group() const { return *group_; }  // Once it has.

 private:
  Health& health_;
  const std::function<Groups()> groups_in_flight_;
  std::once_flag once_;
  std::atomic<bool> happened_ = false;
  std::shared_ptr<GroupStatus> group_;  // Written once, before happened_.
};

}  // namespace rankwise::internal
