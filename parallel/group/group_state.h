#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "context/mutex.h"
#include "parallel/gpu/gpu_backend.h"
#include "parallel/order/call_lane.h"
#include "rankwise/parallel/work.h"
#include "rankwise/runtime/tensor.h"
#include "runtime/forks.h"

namespace rankwise::internal {

// One rank's side of a group. It checks each call, shows it to the timeline and the dump, and hands
// it to the lane for its location. It is safe on any thread, also once it is closed.
class GroupState : public std::enable_shared_from_this<GroupState> {
 public:
  struct Parts {
    std::shared_ptr<GroupStatus> status;
    const std::shared_ptr<CpuFabric>& fabric;
    std::unique_ptr<CpuBackend> cpu;
    std::shared_ptr<GpuBackend> gpu;  // Null unless the job's target is the GPU.
    bool overlap_transfers = false;
    std::optional<GpuSettings> gpu_settings = std::nullopt;  // For a group with calls on the GPU.
    std::shared_ptr<NcclComm> comm = nullptr;
  };

  explicit GroupState(Parts parts);

  // A group that overlaps its transfers leaves those on the GPU to a twin, since their checks begin
  // later than the calls, and so cannot share an order with those on the CPU. This comes before the
  // group is used.
  void LeaveGpuCallsTo(const std::shared_ptr<GroupState>& twin);

  const Group& members() const { return status_->members(); }
  int rank() const { return status_->rank(); }
  GroupStatus& status() const { return *status_; }
  const std::shared_ptr<GpuBackend>& gpu() const { return gpu_; }
  const std::shared_ptr<Lane>& cpu_lane() const { return cpu_lane_; }
  const std::shared_ptr<GpuLane>& gpu_lane() const { return gpu_lane_; }  // May be null.

  // Null unless the group has a single order of calls on the GPU.
  OrderedGpuLane* ordered_gpu_lane() const {
    return dynamic_cast<OrderedGpuLane*>(gpu_lane_.get());
  }

  Tensor NewTensor(const Shape& shape, DType dtype, const TensorOptions& options,
                   std::optional<CallSite> registering) const;

  void Run(std::span<CallData> calls, Stream stream);
  Work Start(std::span<CallData> calls, Stream stream);
  void Synchronize();

  // A collective of Rankwise's own, which the timeline and the dump leave out.
  std::vector<int> AllGatherUnseen(std::span<const int> own, CallSite site);

  void RequireOpen() const {
    RefuseForkedChild();
    if (status_->closed()) status_->ThrowClosed();
  }
  void RequireUsable() const;

  std::shared_ptr<CpuFabric> fabric() const;  // Throws once the group is closed.

  // Something of another library's that belongs to the group, and is freed when that closes. The
  // first call is collective: all members meet, and then each runs `make`.
  std::shared_ptr<void> Attachment(CallSite site,
                                   const std::function<std::shared_ptr<void>()>& make);

  // Collective. A twin has the same name and members, and takes calls on the CPU in an order of its
  // own. Its failure is this group's too, and it closes with this group at the latest.
  std::shared_ptr<GroupState> NewTwin(CallSite site);
  void CloseTwin(const std::shared_ptr<GroupState>& twin, CallSite site);

  // These three cover the twins. None throws a call's error.
  bool IsIdle() const;
  void FailIfBusy(const Failure& failure) const;
  void Drain() const;

  // Drains the group and frees it, or waits for the thread that is doing so. `site` is that of a
  // DestroyGroup; at the job's end there is none.
  void Close(std::optional<CallSite> site);

 private:
  bool Prepare(std::span<CallData> calls, bool stays_open = false);
  void AwaitEarlierCallbacks(const CallData& call) const;
  std::vector<std::shared_ptr<GroupState>> twins() const;

  const std::shared_ptr<GroupStatus> status_;
  const std::weak_ptr<CpuFabric> fabric_;
  const std::shared_ptr<GpuBackend> gpu_;
  const bool prefers_host_;
  std::shared_ptr<Lane> cpu_lane_;
  std::shared_ptr<GpuLane> gpu_lane_;

  Mutex closing_mutex_;
  bool freed_ RW_GUARDED_BY(closing_mutex_) = false;

  mutable Mutex mutex_;
  std::vector<std::shared_ptr<GroupState>> twins_ RW_GUARDED_BY(mutex_);
  std::shared_ptr<void> attachment_ RW_GUARDED_BY(mutex_);
};

}  // namespace rankwise::internal
