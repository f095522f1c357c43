#pragma once

#include <cstdint>
#include <map>

#include "context/mutex.h"
#include "runtime/cuda/device.h"

namespace rankwise::internal {

// Marks the end of each of a lane's calls in its latest capture. It is safe on any thread.
//
// CUDA lets no event cross a capture's edge: one that was recorded inside can be waited for only
// there, and one that was recorded outside not there. So captured calls have these events, which
// are never asked whether they have finished, and the others have the CallTracker's.
class CapturedCalls {
 public:
  void Record(uint64_t number, uint64_t capture, Stream stream) {
    const Lock lock(mutex_);
    if (std::exchange(capture_, capture) != capture) ends_.clear();
    ends_[number].Record(stream);
  }

  // Makes `stream` wait for the last call up to this number, if that is in this capture.
  void Precede(uint64_t number, uint64_t capture, Stream stream) {
    const Lock lock(mutex_);
    const auto next = ends_.upper_bound(number);
    if (capture == capture_ && next != ends_.begin()) std::prev(next)->second.Precede(stream);
  }

 private:
  Mutex mutex_;
  uint64_t capture_ RW_GUARDED_BY(mutex_) = 0;
  std::map<uint64_t, gpu::Event> ends_ RW_GUARDED_BY(mutex_);
};

}  // namespace rankwise::internal
