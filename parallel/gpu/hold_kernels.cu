#include "parallel/gpu/tally.h"
#include "runtime/cuda/launch.cuh"

namespace rankwise::internal {
namespace {

// The word is in host memory, so each read must go all the way there.
__device__ uint64_t ReadAfresh(const uint64_t* word) {
#ifdef __CUDA_ARCH__
  return *static_cast<const volatile uint64_t*>(word);
#else
  return __atomic_load_n(word, __ATOMIC_ACQUIRE);
#endif
}

struct Hold {
  __device__ void operator()(int64_t /*thread*/) const {
    const uint64_t needed = number + (start != nullptr ? ReadAfresh(start) : 0);
    while (ReadAfresh(passed) < needed) __nanosleep(200);
  }

  const uint64_t* passed;
  const uint64_t* start;  // If it is not null, `number` counts from there.
  uint64_t number;
};

struct SetWord {
  __device__ void operator()(int64_t /*thread*/) const { *word = value; }

  uint64_t* word;
  uint64_t value;
};

const uint64_t* PassedWord(const Tally& tally) {
  static_assert(sizeof(tally.passed) == sizeof(uint64_t));
  return reinterpret_cast<const uint64_t*>(&tally.passed);
}

}  // namespace

void HoldStream(const Tally& tally, uint64_t number, Stream stream) {
  gpu::Launch(Hold{PassedWord(tally), nullptr, number}, 1, stream);
}

void HoldReplayedStream(const Tally& tally, uint64_t place, Stream stream) {
  gpu::Launch(Hold{PassedWord(tally), &tally.replay_start, place}, 1, stream);
}

void StartReplay(Tally& tally, uint64_t last_number, Stream stream) {
  gpu::Launch(SetWord{&tally.replay_start, last_number}, 1, stream);
}

}  // namespace rankwise::internal
