#include "runtime/cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <thread>

#include "context/mutex.h"
#include "runtime/cpu/cores.h"
#include "runtime/start_thread.h"

namespace rankwise::internal {
namespace {

// Threads claim parts as they go, so one that wakes late or shares its core delays nobody.
constexpr int kPartsPerThread = 8;

struct Task {
  const std::function<void(int64_t, int64_t)>& work;
  int64_t count;
  int64_t part;
  std::atomic<int64_t> next = 0;

  void Drain() {
    for (int64_t begin = 0; (begin = next.fetch_add(part)) < count;) {
      work(begin, std::min(begin + part, count));
    }
  }
};

// Helpers sleep between tasks, and live as long as the process.
class Pool {
 public:
  void Run(Task& task, int helpers) {
    Lock lock(mutex_);
    const bool ours = task_ == nullptr;  // Else another caller has the cores.
    if (ours) {
      Grow(helpers);
      task_ = &task;
      wanted_ = helpers;
    }
    lock.unlock();
    if (ours) posted_.notify_all();
    task.Drain();
    if (!ours) return;
    lock.lock();
    wanted_ = 0;
    finished_.wait(lock, [this]() RW_REQUIRES(mutex_) { return working_ == 0; });
    task_ = nullptr;
  }

 private:
  void Grow(int helpers) RW_REQUIRES(mutex_) {
    try {
      for (; started_ < helpers; ++started_)
        StartThread("rankwise-ops", [this] { Help(); }).detach();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
    }
  }

  void Help() {
    Lock lock(mutex_);
    while (true) {
      posted_.wait(lock, [this]() RW_REQUIRES(mutex_) { return wanted_ > 0; });
      --wanted_;
      ++working_;
      Task& task = *task_;
      lock.unlock();
      task.Drain();
      lock.lock();
      if (--working_ == 0) finished_.notify_one();
    }
  }

  Mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  Task* task_ RW_GUARDED_BY(mutex_) = nullptr;
  int started_ RW_GUARDED_BY(mutex_) = 0;
  int wanted_ RW_GUARDED_BY(mutex_) = 0;
  int working_ RW_GUARDED_BY(mutex_) = 0;
};

// A forked child has none of the helpers, and perhaps a locked mutex, so it starts afresh. The pool
// is made as the library loads, since a fork could interrupt a later initialisation.
alignas(Pool) std::byte pool_memory[sizeof(Pool)];
Pool* const pool = [] {
  pthread_atfork(nullptr, nullptr, [] { new (pool_memory) Pool; });
  return new (pool_memory) Pool;
}();

}  // namespace

void RunInParts(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work) {
  const int64_t grains = count / grain;
  const int threads = static_cast<int>(std::min<int64_t>(UsableCores(), grains));
  if (threads <= 1 || pool == nullptr) {  // Null during another file's static initialisation.
    work(0, count);
    return;
  }
  Task task{work, count, grain * std::max<int64_t>(1, grains / (threads * kPartsPerThread))};
  pool->Run(task, threads - 1);
}

}  // namespace rankwise::internal
