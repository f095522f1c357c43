#include "runtime/backoff.h"

#include <algorithm>
#include <thread>

namespace rankwise::internal {

bool Backoff::YieldOrSleep() {
  using std::chrono_literals::operator""ms;
  using std::chrono_literals::operator""us;
  const Clock::time_point now = Clock::now();
  if (start_ == Clock::time_point{}) start_ = now;
  const Clock::duration waited = now - start_;
  if (waited < (style_ == Style::kSleep ? 50us : 5ms)) {
    std::this_thread::yield();
    return false;
  }
  std::this_thread::sleep_for(std::min<Clock::duration>(waited / 32, 2ms));
  return true;
}

}  // namespace rankwise::internal
