#include "parallel/order/callbacks.h"

#include <condition_variable>
#include <deque>
#include <utility>

#include "context/mutex.h"
#include "rankwise/context/error.h"
#include "runtime/backoff.h"
#include "runtime/start_thread.h"

namespace rankwise::internal::callbacks {
namespace {

constexpr auto kOvertakeAfter = std::chrono::milliseconds(5);
constexpr int kIdleThreads = 2;  // One for the next callback, and one to overtake it.

thread_local bool is_pool_thread = false;

class Pool {
 public:
  void Expect() {
    const Lock lock(mutex_);
    if (threads_ == 0) Grow();
    ++unreturned_;
  }

  void Submit(std::function<void()> callback) {
    const Lock lock(mutex_);
    ready_.push_back(std::move(callback));
    changed_.notify_one();
  }

  bool AllHaveReturned() {
    const Lock lock(mutex_);
    return unreturned_ == (is_pool_thread ? 1 : 0);
  }

 private:
  void Grow() RW_REQUIRES(mutex_) {
    StartThread("rankwise-call", [this] { Serve(); }).detach();
    ++threads_;
  }

  void Serve() {
    is_pool_thread = true;
    Lock lock(mutex_);
    while (threads_ - running_ <= kIdleThreads) {
      AwaitTurn(lock);
      std::function<void()> callback = std::move(ready_.front());
      ready_.pop_front();
      const uint64_t number = ++started_;
      overtake_at_ = Clock::now() + kOvertakeAfter;
      try {
        if (++running_ == threads_) Grow();
      } catch (const RuntimeError&) {  // NOLINT(bugprone-empty-catch): The next one has to wait.
      }
      if (!ready_.empty()) changed_.notify_one();
      lock.unlock();
      std::exchange(callback, nullptr)();
      lock.lock();
      if (number == started_) overtake_at_ = {};
      --running_;
      --unreturned_;
    }
    --threads_;
    changed_.notify_one();
  }

  void AwaitTurn(Lock& lock) RW_REQUIRES(mutex_) {
    while (ready_.empty() || Clock::now() < overtake_at_) {
      if (ready_.empty()) {
        changed_.wait(lock);
      } else {
        changed_.wait_until(lock, Clock::time_point(overtake_at_));
      }
    }
  }

  Mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> ready_ RW_GUARDED_BY(mutex_);
  int64_t unreturned_ RW_GUARDED_BY(mutex_) = 0;
  int threads_ RW_GUARDED_BY(mutex_) = 0;
  int running_ RW_GUARDED_BY(mutex_) = 0;
  uint64_t started_ RW_GUARDED_BY(mutex_) = 0;
  // When the next callback may start although the latest has not returned.
  Clock::time_point overtake_at_ RW_GUARDED_BY(mutex_);
};

Pool& ThePool() {
  static Pool& pool = *new Pool;  // Never destroyed: its threads last as long as the process.
  return pool;
}

}  // namespace

void Expect() { ThePool().Expect(); }
void Submit(std::function<void()> callback) { ThePool().Submit(std::move(callback)); }
bool AllHaveReturned() { return ThePool().AllHaveReturned(); }

}  // namespace rankwise::internal::callbacks
