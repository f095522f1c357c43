#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "rankwise/parallel/call.h"
#include "rankwise/parallel/work.h"

struct ncclComm;

// Collectives on the GPU, as code without NCCL's headers sees them. Implemented in nccl/.
namespace rankwise::internal {

class GroupState;
class Observation;
class Health;

// Calls that were enqueued together during a capture, without their tensors.
struct CapturedCalls {
  std::shared_ptr<GroupState> group;
  std::vector<CallData> calls;
};

// A group's part of the backend.
class GpuGroup {
 public:
  virtual ~GpuGroup() = default;
  virtual ncclComm* raw_comm() const = 0;
  virtual Stream stream() const = 0;
};

class GpuBackend {
 public:
  using GroupId = std::array<std::byte, 128>;

  // `check_in_background` is false where only the caller's thread may use MPI.
  static std::shared_ptr<GpuBackend> Create(Health& health, bool check_in_background);
  virtual ~GpuBackend() = default;

  // One member makes the id, and then all join with it, which blocks until they have.
  virtual GroupId NewGroupId() = 0;
  virtual std::unique_ptr<GpuGroup> Join(const GroupId& id, int rank, int size) = 0;
  // Frees a group whose calls have finished, without waiting for its other members.
  virtual void Leave(std::unique_ptr<GpuGroup> group) = 0;

  // Enqueues prepared calls on `stream` or, if `detached`, on the group's own stream after it.
  virtual Ticket Enqueue(GroupState& group, std::span<CallData> calls, Stream stream, bool detached,
                         Observation* observation) = 0;
  // Has `launch` start a graph that holds these calls, which are checked and watched like new ones.
  virtual Ticket Replay(std::span<const CapturedCalls> captured, Stream stream,
                        const std::function<void()>& launch) = 0;
  virtual void Order(GroupState& group, Ticket ticket, Stream stream) = 0;
  virtual bool IsComplete(Ticket ticket) = 0;
  virtual void Synchronize(Ticket ticket) = 0;
  // Whether the call is complete or has failed. It throws nothing.
  virtual bool IsSettled(Ticket ticket) = 0;
  // Whether it is done with its memory, which a failed call is only after Stop().
  virtual bool HasEnded(Ticket ticket) = 0;
  // Has the background check catch up, because a caller is waiting for it.
  virtual void HurryChecks() = 0;
  // Throws once a call on the GPU has failed, since all later ones wait behind it.
  virtual void ThrowIfFailed() = 0;

  // Stops the checks; after a failure it also aborts NCCL. No group may have a call left to check.
  virtual void Stop(bool failed) = 0;
  // Waits until NCCL has freed the groups that were left.
  virtual void AwaitDepartures() = 0;
};

}  // namespace rankwise::internal
