#pragma once

#include <utility>

#include "parallel/cpu/shm/autotuner.h"
#include "parallel/cpu/shm/neighbours.h"
#include "runtime/cpu/copy.h"

// Two choices that the hardware decides, and that are therefore made by trial.
namespace rankwise::internal {

// Writes to shared memory that another rank has read before, and is about to read again.
//
// Where the two cores share a cache, plain stores are best. Where they do not, each plain store
// first takes its line back from the reader, and stores that bypass the cache are three times as
// fast. The reader cannot tell which were used.
class Stager {
 public:
  void Write(std::byte* to, const std::byte* from, int64_t bytes) {
    if (!tuner_.Covers(bytes)) return CopyBytes(to, from, bytes);
    const bool past_cache = tuner_.Choose(bytes);
    tuner_.Start();
    CopyVectors(to, from, bytes, past_cache);
    FinishStreaming();
    tuner_.Stop();
  }

 private:
  Autotuner tuner_{{.least_bytes = 4 << 10, .margin = 1.6F, .streak = 6}};
};

// Whether to have the kernel copy between ordinary buffers once, or to stage them with two copies.
//
// Those two overlap if each rank has a core, and then beat the kernel until the data outgrows the
// cache. But the kernel is three times as fast on huge pages.
class KernelChoice {
 public:
  bool Choose(const Neighbours& neighbours, int64_t bytes) {
    if (neighbours.crowded) return bytes >= 32 << 10;
    if (bytes >= kStreamFromBytes) return true;
    timing_ = tuner_.Covers(bytes);
    return timing_ && tuner_.Choose(bytes);
  }
  void Start() {
    if (timing_) tuner_.Start();
  }
  void Stop() {
    if (std::exchange(timing_, false)) tuner_.Stop();
  }

 private:
  Autotuner tuner_{{.least_bytes = 128 << 10, .margin = 1, .streak = 2}};
  bool timing_ = false;
};

}  // namespace rankwise::internal
