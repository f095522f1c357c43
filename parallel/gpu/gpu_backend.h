#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "parallel/order/call_lane.h"

struct ncclComm;

// Collectives on the GPU, as code without NCCL's headers sees them.
namespace rankwise::internal {

// A group's calls on the GPU. Run() enqueues on the given stream, and Start() on the lane's own
// stream after it. A call is complete once the GPU has finished it and the members have agreed on
// it.
class GpuLane : public Lane {
 public:
  using Lane::Lane;

  // Both throw once the group is closed.
  virtual ncclComm* raw_comm() = 0;
  virtual Stream stream() = 0;

  // Whether the call has gone into a CUDA graph.
  static bool IsCaptured(uint64_t number) { return (number & kCapturedBit) != 0; }

 protected:
  static constexpr uint64_t kCapturedBit = uint64_t{1} << 63;
};

// Calls that were enqueued together during a capture, without their tensors.
struct CapturedCalls {
  std::shared_ptr<GpuLane> lane;
  std::vector<CallData> calls;
};

// What the lanes of all groups share.
class GpuBackend {
 public:
  using GroupId = std::array<std::byte, 128>;

  // `check_in_background` is false where only the caller's thread may use the transport.
  static std::shared_ptr<GpuBackend> Create(std::shared_ptr<Health> health,
                                            bool check_in_background);

  virtual ~GpuBackend() = default;

  // One member makes the id, and then all join with it, which blocks until they have. The members
  // compare their calls in the turns of `checks`, the group's lane on the CPU.
  virtual GroupId NewGroupId() = 0;
  virtual std::shared_ptr<GpuLane> Join(const GroupId& id, std::shared_ptr<CallLane> checks) = 0;

  // Has `launch` start a graph that holds these calls, which are checked and watched like new ones.
  virtual void Replay(std::span<const CapturedCalls> captured, Stream stream,
                      const std::function<void()>& launch) = 0;

  // Has the background check catch up, because a caller is waiting for it.
  virtual void HurryChecks() = 0;

  // Stops the checks; after a failure it also aborts NCCL. All lanes must be idle, and their groups
  // closed.
  virtual void Stop(bool failed) = 0;

  // Waits until NCCL has freed the communicators of the lanes that were closed.
  virtual void AwaitDestroyed() = 0;
};

}  // namespace rankwise::internal
