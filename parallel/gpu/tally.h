#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "context/mutex.h"
#include "rankwise/runtime/stream.h"

namespace rankwise::internal {

// How far the checks of one lane have come, in pinned host memory that kernels read.
//
// A tally is never freed, and the next lane that gets it numbers its calls on from there. So a CUDA
// graph or a Mark may outlive the lane that it names.
struct alignas(64) Tally {
  std::atomic<uint64_t> passed = 0;  // The members have agreed on all calls up to this number.
  uint64_t replay_start = 0;  // Kernels alone use it: the number before a replay's first call.
  std::atomic<uint64_t> group = 0;
};

// The tallies of one job.
class Tallies {
 public:
  Tallies();  // Allocates ahead, since pinning memory can wait behind a collective.

  Tally& Take(uint64_t group);
  void Return(Tally& tally);  // For a lane whose checks have all passed.

  // Opens every hold, now and later, on the tallies that have not been returned.
  void ReleaseHolds();

 private:
  Mutex mutex_;
  std::vector<Tally*> taken_ RW_GUARDED_BY(mutex_);
  bool released_ RW_GUARDED_BY(mutex_) = false;
};

// A hold is a kernel of one thread that keeps its stream waiting until the call of this number has
// passed its check. docs/gpu.md says why that cannot hang.
void HoldStream(const Tally& tally, uint64_t number, Stream stream);

// In a Step's graph a call has a new number in each replay. So its hold knows only its place among
// the lane's calls there, from 1, and each replay is preceded by StartReplay().
void HoldReplayedStream(const Tally& tally, uint64_t place, Stream stream);
void StartReplay(Tally& tally, uint64_t last_number, Stream stream);

}  // namespace rankwise::internal
