#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "parallel/gpu/buffers_in_use.h"
#include "parallel/gpu/detachable_thread.h"
#include "parallel/gpu/nccl_lane.h"
#include "parallel/gpu/nccl_memory.h"
#include "runtime/gpu.h"

namespace rankwise::internal {

// What all lanes share: the order of their launches, the life of NCCL's communicators, the poller
// that watches the GPU, and the abort.
class NcclBackend final : public GpuBackend,
                          public gpu::StreamVerifier,
                          public std::enable_shared_from_this<NcclBackend> {
 public:
  using Lanes = std::vector<std::shared_ptr<NcclLane>>;

  NcclBackend(std::shared_ptr<Health> health);

  GroupId NewGroupId() override;
  std::shared_ptr<NcclComm> Connect(const GroupId& id, int rank, int size,
                                    const GpuSettings& settings) override;
  std::shared_ptr<OrderedGpuLane> NewLane(std::shared_ptr<CallLane> checks,
                                          std::shared_ptr<NcclComm> comm,
                                          const GpuSettings& settings) override {
    return AddLane(std::move(checks), std::move(comm), settings, NcclLane::Role::kMember);
  }
  std::shared_ptr<GpuLane> NewPairLanes(std::shared_ptr<TransferLane> checks,
                                        const GpuSettings& settings) override;
  void Replay(std::span<const LaneCalls> captured, Stream stream,
              const std::function<void()>& launch) override {
    NcclLane::Replay(*this, captured, stream, launch);
  }
  void FollowWriters(const ConstTensorView& memory, Stream stream) override {
    NcclLane::FollowWriters(*this, memory, stream);
  }
  bool overlaps_calls() const override { return !order_.is_serial(); }
  void HurryChecks() override;
  void Stop(bool failed) override;
  void AwaitDestroyed() override;

  void AwaitStream(const std::function<bool()>& is_idle) override;
  bool FreeUnusedMemory() override { return memory_->Trim(); }

  // The rest is for the lanes.
  GpuFailure& failure() { return failure_; }
  CallOrder& order() { return order_; }
  NcclMemory& memory() { return *memory_; }
  Tallies& tallies() { return tallies_; }
  bool stopped() const { return stopped_; }
  bool holds_streams() const { return holds_streams_; }
  CallTracker::Checker checker_for(bool has_peers) const {
    return has_peers ? checker_ : CallTracker::Checker::kNone;
  }

  // Whoever calls NCCL holds this, since that allows no parallel launches on one device.
  Mutex& issue_mutex() { return issue_mutex_; }
  BuffersInUse& buffers() { return buffers_; }  // With that lock.
  // With the issue lock. Fails a lane whose calls are unfinished and whose communicator has an
  // error.
  void LookForErrors();

  // The backend aborts the communicators that it owns if the job fails.
  void Own(std::shared_ptr<NcclComm> comm);

  std::shared_ptr<NcclLane> AddLane(std::shared_ptr<Lane> checks, std::shared_ptr<NcclComm> comm,
                                    const GpuSettings& settings, NcclLane::Role role);
  Lanes lanes() const;  // The open ones.
  // For a lane whose calls have ended. Frees its communicator without waiting for the other
  // members. Returns false if a thread that is issuing a call may still look at the lane.
  bool Remove(const NcclLane& lane, bool captured);

  // Has the poller submit the lane's callbacks, until none is left.
  void ServeCallbacks(const std::shared_ptr<GpuLane>& lane);

  void ThrowIfFailed() {
    if (failure_.has_happened()) ThrowFailure();
  }
  [[noreturn]] void ThrowFailure();

 private:
  GpuFailure::Groups GroupsInFlight() const;
  void Destroy(const std::shared_ptr<NcclComm>& comm, bool captured) RW_REQUIRES(mutex_);
  bool IsQuiet() const;
  void Poll(HelperThread& thread);
  void ShowUnfinishedCalls() const;
  void StartAbort();

  const std::shared_ptr<Health> health_;
  const CallTracker::Checker checker_;
  const bool holds_streams_;
  GpuFailure failure_;
  CallOrder order_;
  Tallies tallies_;
  const std::shared_ptr<NcclMemory> memory_;
  std::atomic<bool> stopped_ = false;

  Mutex issue_mutex_;
  BuffersInUse buffers_;

  mutable Mutex mutex_;
  Lanes lanes_ RW_GUARDED_BY(mutex_);  // A lane leaves only under the issue lock.
  std::vector<std::shared_ptr<NcclComm>> comms_ RW_GUARDED_BY(mutex_);
  std::list<DetachableThread> destroying_ RW_GUARDED_BY(mutex_);
  // These wait for the program to destroy its graphs, so nobody waits for them.
  std::list<DetachableThread> destroying_captured_ RW_GUARDED_BY(mutex_);

  std::once_flag abort_once_;
  std::atomic<bool> aborting_ = false;
  std::optional<DetachableThread> abort_;

  Mutex poller_mutex_;
  std::set<std::shared_ptr<GpuLane>> lanes_with_callbacks_ RW_GUARDED_BY(poller_mutex_);
  std::unique_ptr<HelperThread> poller_ RW_GUARDED_BY(poller_mutex_);  // Null once stopped.
};

}  // namespace rankwise::internal
