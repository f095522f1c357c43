#pragma once

#include <cstdint>
#include <functional>

namespace rankwise::internal {

// Calls `work(begin, end)` on parts of [0, count) from up to UsableCores() threads, the caller's
// among them. Each part but the last is a multiple of `grain`. `work` must not throw.
void RunInParts(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work);

// The same, for a `grain` that is the least work worth waking a thread for.
template <class Work>
void ParallelFor(int64_t count, int64_t grain, const Work& work) {
  if (count < 2 * grain) {
    work(int64_t{0}, count);
  } else {
    RunInParts(count, grain, std::cref(work));
  }
}

}  // namespace rankwise::internal
