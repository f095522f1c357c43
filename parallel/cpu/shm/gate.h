#pragma once

#include <atomic>
#include <cstdint>

#include "parallel/cpu/shm/arena.h"

namespace rankwise::internal {

// How neighbours reach a buffer of this rank's.
struct Exposed {
  int64_t position = Arena::kNowhere;  // In its arena, if it lies there.
  uintptr_t address = 0;               // In its process, if the kernel may copy between them.
  uintptr_t gate_page = 0;             // Each copy of the kernel's touches this first.

  bool Reachable(bool by_kernel) const { return position >= 0 || (by_kernel && address != 0); }
};

// Lets the members of one group reach this rank's buffers, until a call of that group fails.
//
// The program may free or refill a failed call's buffers, while a peer that was frozen may yet wake
// up and go on with its copy. So a rank closes its gate, and then looks who is writing. A peer says
// that it is writing, and then looks whether the gate is closed. One of the two sees the other.
// If a writer does not finish, the kernel's copies fault on the gate's page, and a buffer in the
// arena is taken out of it.
class Gate {
 public:
  // In the rank's block for the group, where its neighbours read it.
  struct State {
    alignas(128) std::atomic<bool> closed;
    alignas(128) std::atomic<uint64_t> writing;  // The owner's salt while it writes to a peer.
  };

  // Says that this rank is writing to its peers' buffers, for as long as it lives.
  class Writing {
   public:
    Writing(State& own, uint64_t salt) : own_(own), salt_(salt) { own.writing = salt; }
    ~Writing() { own_.writing.store(~salt_, std::memory_order_release); }

   private:
    State& own_;
    uint64_t salt_;
  };

  // `by_kernel` says whether the kernel may copy between this host's ranks.
  Gate(const Arena& arena, State& state, bool by_kernel);
  ~Gate();

  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  Exposed Expose(const void* data, int64_t bytes);

  // For the end of a call in which peers have written to this output. Another group's failure may
  // have taken a page of it out of the arena meanwhile, and then those writes are lost.
  void RequireStillShared(const Exposed& output, const void* data, int64_t bytes) const;

  void Close();
  bool closed() const { return closed_; }

 private:
  const Arena& arena_;
  State& state_;
  bool by_kernel_;
  bool closed_ = false;
  void* page_ = nullptr;  // Mapped at first need.
};

}  // namespace rankwise::internal
