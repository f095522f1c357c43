#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "context/mutex.h"
#include "parallel/cpu/shm/free_list.h"
#include "runtime/cpu/shared_memory.h"
#include "runtime/storage.h"

namespace rankwise::internal {

// Hands out pieces of this rank's shared memory, which its neighbours map too.
//
// It grows by segments, and a neighbour maps each when it first needs it. So ranks name a place by
// its position: the segment's number in the upper bits, and the offset in that segment below.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  static constexpr int64_t kNowhere = -1;
  static constexpr int kMaxSegments = 64;
  static constexpr int64_t kFirstSegmentBytes = 4 << 20;

  static int SegmentOf(int64_t position) { return static_cast<int>(position >> kOffsetBits); }
  static int64_t OffsetOf(int64_t position) { return position & ((int64_t{1} << kOffsetBits) - 1); }

  // At position 0. A segment's entry is written before any position in it is handed out.
  struct Header {
    uintptr_t scratch_address;  // That of `scratch` in the owner's process.
    std::byte scratch;          // Neighbours try the kernel's copies on it.
    SharedMemory::Extent segments[kMaxSegments];
  };

  // A piece that goes back when this ends, so no peer may still be using it then.
  class Block {
   public:
    Block() = default;
    Block(Block&& other) noexcept { *this = std::move(other); }
    Block& operator=(Block&& other) noexcept {
      std::swap(arena_, other.arena_);
      std::swap(position_, other.position_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Block() {
      if (arena_ != nullptr) arena_->Release(position_, bytes_);
    }

    explicit operator bool() const { return arena_ != nullptr; }
    int64_t position() const { return position_; }
    std::byte* data() const { return arena_->At(position_); }

    // After a failure nobody knows what peers still read or write, so it is never used again.
    void Quarantine() { arena_ = nullptr; }

   private:
    friend class Arena;

    Arena* arena_ = nullptr;
    int64_t position_ = kNowhere;
    int64_t bytes_ = 0;
  };

  // Null if the system refuses, or leaves too little room.
  static std::shared_ptr<Arena> Create();
  Arena(std::unique_ptr<SharedMemory> first_segment, int64_t capacity);

  const SharedMemory::Address& address() const { return segments_[0]->address(); }
  bool IsAccessible() const { return segments_[0]->is_accessible(); }  // Not in a forked child.
  std::byte* At(int64_t position) const {
    return segments_[SegmentOf(position)]->data() + OffsetOf(position);
  }

  // Where neighbours find these bytes, or kNowhere if they are not, or no longer, shared.
  int64_t PositionOf(const void* data, int64_t bytes) const;

  Block Take(int64_t bytes);

  // For a tensor, which keeps the arena alive. Null if that would leave the groups too little.
  std::shared_ptr<Storage> AllocateTensor(int64_t bytes);

  // Takes these bytes out of the neighbours' reach for good. Their address and values stay.
  void Unshare(const void* data, int64_t bytes);

  // Only so many groups keep their staging memory between calls; the rest borrow it for each.
  bool ReserveKeptStaging();
  void ReturnKeptStaging() { ++kept_stagings_left_; }

  // For the job's end, when peers may go on reading what this rank is done with.
  void StopReuse() { reuse_ = false; }

 private:
  static constexpr int kOffsetBits = 48;

  int64_t Find(const void* data) const;
  bool IsUnshared(int64_t position, int64_t bytes) const RW_REQUIRES(mutex_);
  Block TakeWithin(int64_t bytes, int64_t file_limit);
  bool AddSegment(int64_t bytes) RW_REQUIRES(mutex_);
  void Release(int64_t position, int64_t bytes);

  const int64_t capacity_;  // The most that the file may hold.
  // An entry is written once, before the count passes it.
  std::array<std::unique_ptr<SharedMemory>, kMaxSegments> segments_;
  std::atomic<int> segment_count_ = 1;
  std::atomic<bool> any_unshared_ = false;
  std::atomic<int> kept_stagings_left_ = 16;
  std::atomic<bool> reuse_ = true;

  mutable Mutex mutex_;
  int64_t file_bytes_ RW_GUARDED_BY(mutex_) = kFirstSegmentBytes;
  FreeList free_ RW_GUARDED_BY(mutex_);
  std::vector<std::pair<int64_t, int64_t>> unshared_ RW_GUARDED_BY(mutex_);  // Begins and ends.
};

}  // namespace rankwise::internal
