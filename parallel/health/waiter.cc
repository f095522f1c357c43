#include "parallel/health/waiter.h"

#include "runtime/running_time.h"

namespace rankwise::internal {

LongWait::LongWait(Health& health, GroupStatus* group, Demand demand)
    : health_(health),
      demanded_(demand.counts ? group : nullptr),
      deadline_(RunningTime() + demand.limit) {
  if (demanded_ != nullptr) demanded_->AddWaiters(1);
  const Lock lock(health.mutex_);
  entry_ = health.blocked_.emplace(std::this_thread::get_id(),
                                   group == nullptr ? GroupStatus::kNoId : group->id());
}

LongWait::~LongWait() {
  if (overdue_) demanded_->AddOverdueWaiters(-1);
  if (demanded_ != nullptr) demanded_->AddWaiters(-1);
  const Lock lock(health_.mutex_);
  health_.blocked_.erase(entry_);
}

void LongWait::Tick() {
  // The clock is read in any case, since a world of one has no monitor to keep it going.
  if (RunningTime() > deadline_ && demanded_ != nullptr && !std::exchange(overdue_, true)) {
    demanded_->AddOverdueWaiters(1);
  }
  health_.CheckForInterrupt();
  health_.WhileWaiting();
}

}  // namespace rankwise::internal
