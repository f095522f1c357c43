#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "runtime/cpu/shared_memory.h"
#include "runtime/storage.h"

namespace rankwise::internal {

// How the ranks of a host reach a buffer of one of them.
struct Exposed {
  int64_t offset = -1;    // In its arena, if it lies there.
  uintptr_t address = 0;  // In its process, if the kernel may copy between them.

  bool Reachable(bool by_kernel) const { return offset >= 0 || (by_kernel && address != 0); }
};

// Hands out pieces of this rank's shared memory, which every rank of its host has mapped.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  static constexpr int64_t kNowhere = -1;

  // At the start of the memory.
  struct Header {
    uintptr_t gate;  // A page of this process that a neighbour's kernel copies touch first.
    std::atomic<bool> withdrawn;
  };

  // A piece that goes back when this ends, so no peer may still be reading it then.
  class Block {
   public:
    Block() = default;
    Block(Block&& other) noexcept { *this = std::move(other); }
    Block& operator=(Block&& other) noexcept {
      std::swap(arena_, other.arena_);
      std::swap(offset_, other.offset_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Block() {
      if (arena_ != nullptr) arena_->Release(offset_, bytes_);
    }

    explicit operator bool() const { return arena_ != nullptr; }
    int64_t offset() const { return offset_; }
    std::byte* data() const { return arena_->memory_->data() + offset_; }

   private:
    friend class Arena;
    Arena* arena_ = nullptr;
    int64_t offset_ = kNowhere;
    int64_t bytes_ = 0;
  };

  explicit Arena(std::unique_ptr<SharedMemory> memory);
  ~Arena();

  const SharedMemory& memory() const { return *memory_; }
  Block Take(int64_t bytes);

  // For a tensor, which keeps the arena alive. Null if that would leave the groups too little.
  std::shared_ptr<Storage> AllocateTensor(int64_t bytes);

  void AllowKernelCopies() { kernel_copies_ = true; }
  Exposed Expose(const void* data) const {
    if (header().withdrawn.load(std::memory_order_relaxed)) return {};
    const auto address = reinterpret_cast<uintptr_t>(data);
    const uintptr_t offset = address - reinterpret_cast<uintptr_t>(memory_->data());
    return {std::cmp_less(offset, memory_->size()) ? static_cast<int64_t>(offset) : kNowhere,
            kernel_copies_ ? address : 0};
  }
  // Takes back everything that was exposed, for good. A failed call's buffers are about to be
  // freed, while a peer that was frozen may yet wake up and reach for them.
  void Withdraw();

  // Only so many groups keep their staging memory between calls; the rest borrow it for each.
  bool ReserveKeptStaging();
  void ReturnKeptStaging() { ++kept_lanes_left_; }

  // After a failure nobody knows what peers still read or write, so nothing is used twice.
  void StopReuse() { reuse_ = false; }

 private:
  Header& header() const { return *reinterpret_cast<Header*>(memory_->data()); }
  Block TakeBelow(int64_t bytes, int64_t limit);
  void Release(int64_t offset, int64_t bytes);

  std::unique_ptr<SharedMemory> memory_;
  bool kernel_copies_ = false;
  std::mutex mutex_;
  std::map<int64_t, int64_t> free_;  // Bytes by offset.
  std::atomic<int> kept_lanes_left_ = 16;
  std::atomic<bool> reuse_ = true;
};

}  // namespace rankwise::internal
