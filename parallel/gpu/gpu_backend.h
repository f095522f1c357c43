#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "parallel/order/call_lane.h"
#include "parallel/order/transfer_lane.h"

struct ncclComm;

// Collectives on the GPU, as code without NCCL's headers sees them.
namespace rankwise::internal {

class GpuLane;
class NcclComm;

// Calls that are enqueued together on one communicator.
struct LaneCalls {
  std::shared_ptr<GpuLane> lane;
  std::vector<CallData> calls;
};

// What a group asks of its communicators and streams.
struct GpuSettings {
  std::string name;
  CtaLimits ctas = {};
  bool high_priority = true;
};

// A group's calls on the GPU. Run() enqueues on the given stream, and Start() on the lane's own
// stream after it. A call is complete once the GPU has finished it and the members have agreed on
// it.
class GpuLane : public Lane {
 public:
  using Lane::Lane;

  // Divides prepared calls among the communicators that they run on, in the order of launching.
  virtual std::vector<LaneCalls> Divide(std::span<const CallData> calls) = 0;

  // For the poller. Returns whether any callback is left.
  virtual bool SubmitEndedCallbacks() = 0;

  // Whether the call has gone into a CUDA graph.
  static bool IsCaptured(uint64_t number) { return (number & kCapturedBit) != 0; }

 protected:
  static constexpr uint64_t kCapturedBit = uint64_t{1} << 63;
};

// The GpuLane of a group that has one communicator, and so runs its calls one after another. All
// functions throw once the group is closed.
class OrderedGpuLane : public GpuLane {
 public:
  using GpuLane::GpuLane;

  virtual ncclComm* raw_comm() = 0;
  virtual Stream stream() = 0;

  // Memory for a communication tensor, or null where the ordinary pool serves better. With a site
  // it is registered, which is collective.
  virtual std::shared_ptr<Storage> Allocate(int64_t bytes, Stream stream,
                                            std::optional<CallSite> registering) = 0;

  // Collective. Returns the communicator of the members that pass the same colour, or null for a
  // negative one.
  virtual std::shared_ptr<NcclComm> Split(int color, int key, const GpuSettings& settings,
                                          CallSite site) = 0;
};

// What the lanes of all groups share.
class GpuBackend {
 public:
  using GroupId = std::array<std::byte, 128>;

  static std::shared_ptr<GpuBackend> Create(std::shared_ptr<Health> health);

  virtual ~GpuBackend() = default;

  // One member makes the id, and then all connect with it, which blocks until they have.
  virtual GroupId NewGroupId() = 0;
  virtual std::shared_ptr<NcclComm> Connect(const GroupId& id, int rank, int size,
                                            const GpuSettings& settings) = 0;

  // The members compare their calls on `checks`, the group's lane on the CPU. `comm` is null in a
  // group of one.
  virtual std::shared_ptr<OrderedGpuLane> NewLane(std::shared_ptr<CallLane> checks,
                                                  std::shared_ptr<NcclComm> comm,
                                                  const GpuSettings& settings) = 0;
  // For a group that overlaps its transfers. Nothing else may use `checks`.
  virtual std::shared_ptr<GpuLane> NewPairLanes(std::shared_ptr<TransferLane> checks,
                                                const GpuSettings& settings) = 0;

  // Has `launch` start a graph that holds these calls, which are checked and watched like new ones.
  virtual void Replay(std::span<const LaneCalls> captured, Stream stream,
                      const std::function<void()>& launch) = 0;

  // Orders `stream` after the unfinished calls that write any of this memory.
  virtual void FollowWriters(const ConstTensorView& memory, Stream stream) = 0;

  // Whether calls of different communicators can run at the same time.
  virtual bool overlaps_calls() const = 0;

  // Has the background checks catch up, because a caller is waiting for them.
  virtual void HurryChecks() = 0;

  // After a failure this aborts NCCL. All lanes must be idle, and their groups closed.
  virtual void Stop(bool failed) = 0;

  // For a healthy job whose lanes are closed. Waits until NCCL has freed their communicators.
  virtual void AwaitDestroyed() = 0;
};

}  // namespace rankwise::internal
