#include "parallel/order/lane.h"

#include "parallel/health/waiter.h"
#include "parallel/order/callbacks.h"

namespace rankwise::internal {

void Lane::Synchronize(uint64_t number) {
  Await(number);
  if (Progress(number) == Outcome::kFailed) ThrowFailure();
}

bool Lane::IsComplete(uint64_t number) {
  const Outcome outcome = Progress(number);
  if (outcome == Outcome::kFailed) ThrowFailure();
  if (outcome == Outcome::kPending) NotePoll(number);
  return outcome == Outcome::kComplete;
}

bool Lane::WaitFor(uint64_t number, Seconds limit) {
  if (limit == kForever) Synchronize(number);
  if (IsComplete(number)) return true;
  Hurry();
  const Clock::time_point start = Clock::now();
  PollUntil(status_->health(), status_.get(), kNoDemand,
            [&] { return IsComplete(number) || Clock::now() - start >= limit; });
  return IsComplete(number);
}

void Lane::OnEnd(uint64_t number, std::function<void()> callback) {
  Progress(number);  // It refuses a call that can never end.
  callbacks::Expect();
  // The program may wait for the callback's effect in a way that Rankwise cannot see. But a
  // transfer that overlaps others may be meant to stay open, as a stop signal is.
  if (!status_->overlaps()) status_->AddWaiters(1);
  Lock lock(callbacks_mutex_);
  callbacks_.emplace(number, std::move(callback));
  lock.unlock();
  Expect(number);
}

void Lane::SubmitCallbacks(uint64_t number) {
  const Lock lock(callbacks_mutex_);
  for (auto [entry, end] = callbacks_.equal_range(number); entry != end;
       entry = callbacks_.erase(entry)) {
    if (!status_->overlaps()) status_->AddWaiters(-1);
    callbacks::Submit(std::move(entry->second), status_->overlaps() ? nullptr : this);
  }
}

bool Lane::SubmitCallbacksInOrder() {
  while (true) {
    Lock lock(callbacks_mutex_);
    if (callbacks_.empty()) return false;
    const uint64_t oldest = callbacks_.begin()->first;
    lock.unlock();
    if (Progress(oldest) == Outcome::kPending) return true;
    SubmitCallbacks(oldest);
  }
}

bool Lane::SubmitCallbacksInAnyOrder() {
  for (uint64_t from = 0;;) {
    Lock lock(callbacks_mutex_);
    const auto next = callbacks_.lower_bound(from);
    if (next == callbacks_.end()) return !callbacks_.empty();
    const uint64_t number = next->first;
    lock.unlock();
    if (Progress(number) != Outcome::kPending) SubmitCallbacks(number);
    from = number + 1;
  }
}

}  // namespace rankwise::internal
