#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "parallel/call/signature.h"
#include "runtime/backoff.h"
#include "runtime/cpu/shared_memory.h"

namespace rankwise::internal {

// The clock to within a few milliseconds, at a tenth of the cost.
Clock::time_point CoarseNow();

// A value that one thread writes, and that any thread or process reads without holding it up.
template <class T>
class Published {
 public:
  void Write(const T& value) {
    const uint64_t version = version_.load(std::memory_order_relaxed);
    version_.store(version + 1, std::memory_order_relaxed);
    for (size_t i = 0; i < kWords; ++i) {
      uint64_t word = 0;
      std::memcpy(&word, reinterpret_cast<const std::byte*>(&value) + 8 * i, 8);
      words_[i].store(word, std::memory_order_release);
    }
    version_.store(version + 2, std::memory_order_release);
  }

  // Nothing if the writer is, or was stopped, in the middle of a write.
  std::optional<T> Read() const {
    for (int attempt = 0; attempt < 100; ++attempt) {
      const uint64_t version = version_.load(std::memory_order_acquire);
      uint64_t words[kWords];
      for (size_t i = 0; i < kWords; ++i) words[i] = words_[i].load(std::memory_order_acquire);
      if (version % 2 == 0 && version == version_.load(std::memory_order_relaxed)) {
        return std::bit_cast<T>(words);
      }
    }
    return std::nullopt;
  }

 private:
  static constexpr size_t kWords = sizeof(T) / 8;
  std::atomic<uint64_t> version_;
  std::atomic<uint64_t> words_[kWords];
};

enum class Phase : uint8_t { kStarting, kRunning, kFinished, kFailing, kEnded };
enum class ProcessState : uint8_t { kAlive, kStopped, kDead };

// What a rank is doing, in memory that its host's other processes can read even when it is frozen
// or dead. It is the source of every report.
class Ledger {
 public:
  static constexpr int kMaxGroups = 16384;

  struct Identity {
    int32_t rank = 0;
    int32_t size = 0;
    int32_t device_id = 0;
    int32_t on_gpu = 0;
    int32_t pid = 0;
    char job[108] = {};  // The launcher's name for it.
  };
  struct GroupEntry {
    uint64_t id = 0;
    char name[64] = {};
  };
  struct CallEntry {
    CallRecord record;
    uint64_t serial = 0;       // The calls that this rank has begun in the group.
    uint64_t collectives = 0;  // Those of them that all members make.
    Clock::time_point started;
  };
  struct alignas(64) Slot {
    Published<CallEntry> call;
    std::atomic<uint64_t> ended_serial;
    std::atomic<int32_t> awaited;  // A rank that the call has long been waiting for, or -1.
    Published<GroupEntry> group;
    Published<CallEntry> device_call;  // The oldest that the GPU has not finished, if it is ours.
  };

  // A group's latest call.
  struct Activity {
    uint64_t group_id;
    std::string group;
    CallEntry call;
    bool in_progress;
    int awaited;
  };

  // This process's own.
  explicit Ledger(const Identity& identity);
  // Another's. Null if it cannot be read.
  static std::unique_ptr<Ledger> Open(const SharedMemory::Address& address);
  // Those of all this user's processes on this host.
  static std::vector<std::unique_ptr<Ledger>> FindAll();

  SharedMemory::Address address() const;
  void Hide();  // From processes that have not opened it yet.
  Identity identity() const { return pages_->identity.Read().value_or(Identity{}); }
  Phase phase() const { return pages_->phase; }
  ProcessState process_state() const;
  bool ProcessIsGone() const;  // Quicker than the above, but misses a zombie.

  std::optional<Activity> ActivityIn(uint64_t group_id) const;
  // The oldest call in progress, or else the last that was made.
  std::optional<Activity> CurrentActivity() const;

  // The oldest call that all members have issued and the GPU has not finished.
  std::optional<Activity> GpuActivity() const;

  void set_identity(const Identity& identity) { pages_->identity.Write(identity); }
  void set_phase(Phase phase) { pages_->phase = phase; }
  // One thread at a time takes and returns slots.
  Slot& TakeSlot(uint64_t group_id, const std::string& name);
  void ReturnSlot(const Slot& slot) { free_slots_.push_back(IndexOf(slot)); }
  bool full() const { return free_slots_.empty() && pages_->slots_used == kMaxGroups; }
  void MarkLatest(const Slot& slot) {
    // Threads that keep to one group each must not fight over this line more than they have to.
    if (pages_->latest.load(std::memory_order_relaxed) == IndexOf(slot)) return;
    pages_->latest.store(IndexOf(slot), std::memory_order_relaxed);
  }

 private:
  struct Pages {
    std::atomic<uint64_t> format;
    Published<Identity> identity;
    std::atomic<Phase> phase;
    std::atomic<int32_t> slots_used;
    std::atomic<int32_t> latest;
    Slot slots[kMaxGroups];
  };

  explicit Ledger(std::unique_ptr<SharedMemory> memory);
  int IndexOf(const Slot& slot) const { return static_cast<int>(&slot - pages_->slots); }
  std::optional<Activity> ActivityAt(int index) const;

  std::unique_ptr<SharedMemory> memory_;
  std::unique_ptr<std::byte, decltype(&std::free)> private_memory_{nullptr, &std::free};
  Pages* pages_ = nullptr;
  std::vector<int> free_slots_;
};

}  // namespace rankwise::internal
