#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "context/mutex.h"
#include "parallel/cpu/shm/gate.h"

namespace rankwise::internal {

// Another rank of this host, and the ways to its memory: its arena is mapped here, and where the
// kernel allows it, the kernel copies to and from the rest. It is safe on any thread.
class Neighbour {
 public:
  // Null if its arena cannot be mapped.
  static std::unique_ptr<Neighbour> Open(int rank, const SharedMemory::Address& arena);

  int rank() const { return rank_; }

  std::byte* At(int64_t position) const {
    const int segment = Arena::SegmentOf(position);
    std::byte* const start = starts_[segment].load(std::memory_order_acquire);
    return (start != nullptr ? start : MapSegment(segment)) + Arena::OffsetOf(position);
  }

  // Null for a buffer in ordinary memory.
  std::byte* Mapped(const Exposed& buffer) const {
    return buffer.position == Arena::kNowhere ? nullptr : At(buffer.position);
  }

  bool KernelCanCopy() const;

  // `buffer` must be reachable.
  void Read(const Exposed& buffer, int64_t offset, std::byte* to, int64_t bytes,
            bool past_cache) const;
  void Write(const std::byte* from, const Exposed& buffer, int64_t offset, int64_t bytes,
             bool past_cache) const;

  [[noreturn]] void ThrowUnreachable(const char* why) const;

 private:
  Neighbour(int rank, std::unique_ptr<SharedMemory> first_segment);

  const Arena::Header& header() const { return *reinterpret_cast<const Arena::Header*>(At(0)); }
  std::byte* MapSegment(int segment) const;
  bool CopyByKernel(bool writing, std::byte* own, const Exposed& buffer, int64_t offset,
                    int64_t bytes) const;

  const int rank_;
  const SharedMemory::Address address_;
  mutable std::array<std::atomic<std::byte*>, Arena::kMaxSegments> starts_ = {};
  mutable Mutex mutex_;
  mutable std::vector<std::unique_ptr<SharedMemory>> segments_ RW_GUARDED_BY(mutex_);
};

}  // namespace rankwise::internal
