#include "runtime/helper_thread.h"

#include <utility>

namespace rankwise::internal {

HelperThread::HelperThread(const char* name, std::function<void(HelperThread&)> body)
    : thread_(StartThread(name, [this, body = std::move(body)] { body(*this); })) {}

void HelperThread::Stop() {
  if (!thread_.joinable()) return;
  Lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  bell_.notify_one();
  thread_.join();
}

bool HelperThread::Sleep(Clock::duration duration) {
  Lock lock(mutex_);
  bell_.wait_for(lock, duration, [&]() RW_REQUIRES(mutex_) { return woken_ || stopping_; });
  woken_ = false;
  return !stopping_;
}

bool HelperThread::Idle(const std::function<bool()>& has_work, Naps naps) {
  for (int nap = 0; nap < naps.count && idle_is_fresh_; ++nap) {
    if (has_work()) return true;
    if (!Sleep(naps.length)) return false;
  }
  needs_waking_ = true;
  const bool running = has_work() || Sleep(std::chrono::hours(1));
  needs_waking_ = false;
  idle_is_fresh_ = has_work();
  return running;
}

void HelperThread::Wake() {
  needs_waking_ = false;
  Lock lock(mutex_);
  woken_ = true;
  lock.unlock();
  bell_.notify_one();
}

}  // namespace rankwise::internal
