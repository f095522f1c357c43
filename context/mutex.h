#pragma once

#include <mutex>

// Locks that Clang's thread-safety analysis can follow. scripts/lint runs it, and
// docs/architecture.md gives the order in which the locks are taken.

#ifdef __clang__
#define RW_LOCK_ATTRIBUTE(attribute) __attribute__((attribute))
#else
#define RW_LOCK_ATTRIBUTE(attribute)
#endif

// A member that may be used only while `mutex` is held.
#define RW_GUARDED_BY(mutex) RW_LOCK_ATTRIBUTE(guarded_by(mutex))
// A function or lambda whose caller must hold `mutex`.
#define RW_REQUIRES(mutex) RW_LOCK_ATTRIBUTE(requires_capability(mutex))

namespace rankwise::internal {

class RW_LOCK_ATTRIBUTE(capability("mutex")) Mutex : public std::mutex {};

// Holds a Mutex until it ends or is unlocked. A condition variable can wait on it.
class RW_LOCK_ATTRIBUTE(scoped_lockable) Lock : public std::unique_lock<std::mutex> {
 public:
  explicit Lock(Mutex& mutex) RW_LOCK_ATTRIBUTE(acquire_capability(mutex)) : unique_lock(mutex) {}

  // For a mutex that this thread has just taken with try_lock().
  Lock(Mutex& mutex, std::adopt_lock_t adopt) RW_LOCK_ATTRIBUTE(acquire_capability(mutex))
      : unique_lock(mutex, adopt) {}

  ~Lock() RW_LOCK_ATTRIBUTE(release_capability()) = default;

  void lock() RW_LOCK_ATTRIBUTE(acquire_capability()) { unique_lock::lock(); }
  void unlock() RW_LOCK_ATTRIBUTE(release_capability()) { unique_lock::unlock(); }
};

}  // namespace rankwise::internal
