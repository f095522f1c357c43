#include "rankwise/parallel/work.h"

#include "context/log.h"
#include "parallel/order/callbacks.h"
#include "parallel/order/lane.h"
#include "runtime/forks.h"

namespace rankwise {

internal::Lane* Work::lane() const {
  if (lane_) internal::RefuseForkedChild();
  return lane_.get();
}

void Work::Wait(Stream stream) const {
  if (lane()) lane_->Order(number_, stream);
}

void Work::Synchronize() const {
  if (lane()) lane_->Synchronize(number_);
}

bool Work::WaitFor(Seconds limit) const {
  if (!(limit.count() >= 0)) internal::Throw<ValueError>("a wait cannot last {} s", limit.count());
  return !lane() || lane_->WaitFor(number_, limit);
}

bool Work::IsComplete() const { return !lane() || lane_->IsComplete(number_); }

int Work::Sender() const {
  if (!sender_) internal::Throw<ValueError>("only a receive from any peer has a sender to ask for");
  Synchronize();
  return *sender_;
}

bool Work::HasEnded() const {
  return !lane_ || internal::in_forked_child || !lane_->HoldsMemory(number_);
}

void Work::OnEnd(std::function<void()> callback) const {
  if (!callback) internal::Throw<ValueError>("OnEnd needs a callback");
  internal::RefuseForkedChild();
  if (lane_) return lane_->OnEnd(number_, std::move(callback));
  internal::callbacks::Expect();
  internal::callbacks::Submit(std::move(callback));
}

}  // namespace rankwise
