#include "parallel/gpu/tally.h"

#include <new>

#include "runtime/cuda/device.h"

namespace rankwise::internal {
namespace {

constexpr uint64_t kReleased = uint64_t{1} << 62;  // Above every call's number.

class Spares {
 public:
  void Reserve() {
    const Lock lock(mutex_);
    Refill();
  }

  Tally* Take() {
    const Lock lock(mutex_);
    Refill();
    Tally* const tally = tallies_.back();
    tallies_.pop_back();
    return tally;
  }

  void Return(Tally* tally) {
    const Lock lock(mutex_);
    tallies_.push_back(tally);
  }

 private:
  void Refill() RW_REQUIRES(mutex_) {
    constexpr int kCount = 1024;
    if (!tallies_.empty()) return;
    const gpu::RelaxedCapture relaxed;
    void* memory = nullptr;
    gpu::Check(cudaHostAlloc(&memory, kCount * sizeof(Tally), cudaHostAllocMapped),
               "cudaHostAlloc");
    for (int i = 0; i < kCount; ++i)
      tallies_.push_back(new (static_cast<Tally*>(memory) + i) Tally);
  }

  Mutex mutex_;
  std::vector<Tally*> tallies_ RW_GUARDED_BY(mutex_);
};

Spares& TheSpares() {
  static Spares& spares = *new Spares;
  return spares;
}

}  // namespace

Tallies::Tallies() { TheSpares().Reserve(); }

Tally& Tallies::Take(uint64_t group) {
  Tally* const tally = TheSpares().Take();
  tally->group = group;
  const Lock lock(mutex_);
  taken_.push_back(tally);
  return *tally;
}

void Tallies::Return(Tally& tally) {
  const Lock lock(mutex_);
  if (released_) return;
  std::erase(taken_, &tally);
  TheSpares().Return(&tally);
}

void Tallies::ReleaseHolds() {
  const Lock lock(mutex_);
  released_ = true;
  for (Tally* tally : taken_) tally->passed |= kReleased;
}

}  // namespace rankwise::internal
