#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "rankwise/api.h"
#include "rankwise/runtime/tensor_view.h"

namespace rankwise {
namespace internal {

class GroupState;

// Identifies a call among its group's on the CPU, or among the process's on the GPU.
struct Ticket {
  uint64_t number = 0;
  Location location = Location::kCpu;
  bool captured = false;  // It went into a CUDA graph.
  bool borrows = false;   // It works on host memory that no Tensor keeps alive.
};

}  // namespace internal

// An asynchronous call. Each function throws the call's error, if it has failed. Dropping a Work
// neither waits for the call nor cancels it, with one exception: when an exception unwinds, it
// waits for a call on borrowed host memory, since that memory is probably about to go too.
class RANKWISE_API Work {
 public:
  Work() = default;  // Complete.
  Work(std::shared_ptr<internal::GroupState> group, internal::Ticket ticket, Stream stream)
      : group_(std::move(group)), ticket_(ticket), stream_(stream) {}

  Work(const Work&) = default;
  Work(Work&&) = default;
  Work& operator=(const Work&) = default;
  Work& operator=(Work&&) = default;
  ~Work();

  // On the CPU, blocks until the call is done with its buffers. On the GPU, orders a stream after
  // it: the call's own `.stream`, or the given one.
  void Wait() const { Wait(stream_); }
  void Wait(Stream stream) const;

  // Blocks the host until the call is complete and verified.
  void Synchronize() const;

  bool IsComplete() const;
  // Whether the call is done with its memory, having completed or failed. This alone never throws.
  bool HasEnded() const;

 private:
  std::shared_ptr<internal::GroupState> group_;
  internal::Ticket ticket_;
  Stream stream_;
};

}  // namespace rankwise
