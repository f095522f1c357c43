#pragma once

#include <memory>

#include "parallel/cpu/shm/arena.h"

namespace rankwise::internal {

// Another rank of this host, and the ways to its memory: its arena is mapped here, and where the
// kernel allows it, the kernel copies to and from the rest.
class Neighbour {
 public:
  Neighbour(int rank, std::unique_ptr<SharedMemory> arena)
      : rank_(rank), arena_(std::move(arena)) {}

  std::byte* arena() const { return arena_->data(); }
  // Null for a buffer in ordinary memory.
  std::byte* Mapped(const Exposed& buffer) const {
    return buffer.offset == Arena::kNowhere ? nullptr : arena() + buffer.offset;
  }
  bool KernelCanCopy() const;

  // `buffer` must be reachable.
  void Read(const Exposed& buffer, int64_t offset, std::byte* to, int64_t bytes,
            bool past_cache) const;
  void Write(const std::byte* from, const Exposed& buffer, int64_t offset, int64_t bytes,
             bool past_cache) const;

  // For after reading a buffer. If its call has failed meanwhile, that may have held anything.
  void RequireStillExposed(const Exposed& buffer) const {
    if (buffer.Reachable(true) && header().withdrawn) ThrowUnreachable();
  }

 private:
  const Arena::Header& header() const { return *reinterpret_cast<const Arena::Header*>(arena()); }
  [[noreturn]] void ThrowUnreachable() const;
  bool CopyByKernel(bool writing, std::byte* own, uintptr_t theirs, int64_t bytes) const;

  int rank_;
  std::unique_ptr<SharedMemory> arena_;
};

}  // namespace rankwise::internal
