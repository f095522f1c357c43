#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <thread>

#include "context/mutex.h"
#include "runtime/backoff.h"
#include "runtime/start_thread.h"

namespace rankwise::internal {

// A thread of the library's own, which sleeps when idle and takes none of the program's signals.
class HelperThread {
 public:
  HelperThread(const char* name, std::function<void(HelperThread&)> body);
  ~HelperThread() { Stop(); }

  // Makes Sleep() and Idle() return false, and joins. Waking it afterwards does no harm.
  void Stop();

  // For the body. Both return early on Wake(), and return false once the thread is to stop.
  bool Sleep(Clock::duration duration);
  // Waits for more work. Soon after the last, it only naps and then looks again by itself, which
  // spares a busy producer a system call for each piece of work.
  struct Naps {
    Clock::duration length;
    int count;
  };
  bool Idle(const std::function<bool()>& has_work,
            Naps naps = {std::chrono::microseconds(400), 25});

  // For a producer that has just published work with a sequentially consistent store.
  void Announce() {
    if (needs_waking_) Wake();
  }
  void Wake();

 private:
  Mutex mutex_;
  std::condition_variable bell_;
  bool woken_ RW_GUARDED_BY(mutex_) = false;
  bool stopping_ RW_GUARDED_BY(mutex_) = false;
  std::atomic<bool> needs_waking_ = false;
  bool idle_is_fresh_ = true;  // The last Idle() found work.
  std::thread thread_;
};

}  // namespace rankwise::internal
