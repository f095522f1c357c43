#include "parallel/order/callbacks.h"

#include <condition_variable>
#include <deque>
#include <set>
#include <utility>

#include "context/mutex.h"
#include "rankwise/context/error.h"
#include "runtime/backoff.h"
#include "runtime/start_thread.h"

namespace rankwise::internal::callbacks {
namespace {

constexpr auto kOvertakeAfter = std::chrono::milliseconds(5);
constexpr int kIdleThreads = 2;  // One for the next callback, and one to overtake it.

struct Callback {
  std::function<void()> run;
  const void* order;
};

// A callback's order, and its number among all that have started.
using Place = std::pair<const void*, uint64_t>;

thread_local bool is_pool_thread = false;
thread_local Place own_place;

class Pool {
 public:
  void Expect() {
    const Lock lock(mutex_);
    if (threads_ == 0) Grow();
    ++unreturned_;
  }

  void Submit(Callback callback) {
    const Lock lock(mutex_);
    ready_.push_back(std::move(callback));
    changed_.notify_one();
  }

  bool IsOvertaking() {
    const Lock lock(mutex_);
    return *running_.lower_bound({own_place.first, 0}) != own_place;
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
    while (threads_ - std::ssize(running_) <= kIdleThreads) {
      AwaitTurn(lock);
      Callback callback = std::move(ready_.front());
      ready_.pop_front();
      const uint64_t number = ++started_;
      overtake_at_ = Clock::now() + kOvertakeAfter;
      running_.insert(own_place = {callback.order, number});
      try {
        if (std::ssize(running_) == threads_) Grow();
      } catch (const RuntimeError&) {  // NOLINT(bugprone-empty-catch): The next one has to wait.
      }
      if (!ready_.empty()) changed_.notify_one();
      lock.unlock();
      std::exchange(callback.run, nullptr)();
      lock.lock();
      if (number == started_) overtake_at_ = {};
      running_.erase(own_place);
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
  std::deque<Callback> ready_ RW_GUARDED_BY(mutex_);
  int64_t unreturned_ RW_GUARDED_BY(mutex_) = 0;
  int threads_ RW_GUARDED_BY(mutex_) = 0;
  std::set<Place> running_ RW_GUARDED_BY(mutex_);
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
void Submit(std::function<void()> callback, const void* order) {
  ThePool().Submit({std::move(callback), order});
}
bool IsOvertaking() { return own_place.first != nullptr && ThePool().IsOvertaking(); }
bool AllHaveReturned() { return ThePool().AllHaveReturned(); }

}  // namespace rankwise::internal::callbacks
