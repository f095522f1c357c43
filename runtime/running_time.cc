#include "runtime/running_time.h"

#include "context/mutex.h"
#include "runtime/backoff.h"

namespace rankwise::internal {

Seconds RunningTime() {
  constexpr Seconds kLongestGap(0.5);
  constexpr Seconds kSuspensionCounts(0.1);
  static struct {
    Mutex mutex;
    Clock::time_point last_reading RW_GUARDED_BY(mutex);
    Seconds total RW_GUARDED_BY(mutex){};
  } clock;

  const Lock lock(clock.mutex);
  const Clock::time_point now = Clock::now();
  const Seconds gap = now - std::exchange(clock.last_reading, now);
  return clock.total += gap > kLongestGap ? kSuspensionCounts : gap;
}

}  // namespace rankwise::internal
