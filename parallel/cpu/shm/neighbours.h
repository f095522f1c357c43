#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "parallel/cpu/shm/neighbour.h"

namespace rankwise::internal {

// A counter that one rank raises and others watch. It counts from a random salt, which belongs to
// one rank of one group, so whatever else its memory held before or holds later is never mistaken
// for progress. Raising it publishes the owner's earlier writes.
class Counter {
 public:
  void Set(uint64_t salt, uint64_t count) { value_.store(salt + count, std::memory_order_release); }

  bool Reached(uint64_t salt, uint64_t count) const { return Read(salt) - count < kLead; }
  // Unlike !Reached(), this is false once the owner has put the memory to another use.
  bool Below(uint64_t salt, uint64_t count) const { return Read(salt) < count; }

 private:
  static constexpr uint64_t kLead = 1024;  // No owner is further ahead of a watcher.
  uint64_t Read(uint64_t salt) const { return value_.load(std::memory_order_acquire) - salt; }

  std::atomic<uint64_t> value_;
};

// The members of a group that share memory with this rank, in the group's order.
struct Neighbours {
  struct Member {
    int group_rank;
    const Neighbour* neighbour = nullptr;  // Null for this rank.
    std::byte* block = nullptr;  // The group's piece of its arena, which begins with its gate.
    uint64_t salt = 0;

    Gate::State& gate() const { return *reinterpret_cast<Gate::State*>(block); }

    // For a neighbour, before writing to its buffer or after reading it. Once its call has failed,
    // the buffer is the program's again.
    void RequireOpenGate() const {
      std::atomic_thread_fence(std::memory_order_acquire);  // The reads before it stay before.
      if (gate().closed) neighbour->ThrowUnreachable("its call has failed");
    }
  };

  int size() const { return static_cast<int>(members.size()); }
  const Member& self() const { return members[rank]; }

  // A position in a member's arena, in this process.
  std::byte* At(int member, int64_t position) const {
    return member == rank ? arena->At(position) : members[member].neighbour->At(position);
  }

  Arena* arena = nullptr;
  Gate* gate = nullptr;  // This rank's.
  std::vector<Member> members;
  int rank = 0;
  bool crowded = false;  // The host has more ranks than cores.
};

}  // namespace rankwise::internal
