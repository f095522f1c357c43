#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "parallel/gpu/call_tracker.h"
#include "parallel/gpu/detachable_thread.h"
#include "parallel/gpu/nccl_lane.h"
#include "runtime/gpu.h"

namespace rankwise::internal {

// The order of all groups' calls on their streams, and the life of NCCL's communicators.
class NcclBackend final : public GpuBackend,
                          public gpu::StreamVerifier,
                          public std::enable_shared_from_this<NcclBackend> {
 public:
  NcclBackend(std::shared_ptr<Health> health, bool check_in_background);

  GroupId NewGroupId() override;
  std::shared_ptr<GpuLane> Join(const GroupId& id, std::shared_ptr<CallLane> checks) override;
  void Replay(std::span<const CapturedCalls> captured, Stream stream,
              const std::function<void()>& launch) override;
  void HurryChecks() override { tracker_.Hurry(); }
  void Stop(bool failed) override;
  void AwaitDestroyed() override;

  void AwaitStream(const std::function<bool()>& is_idle) override;

  // The rest is for the lanes.
  CallTracker& tracker() { return tracker_; }
  bool stopped() const { return stopped_; }

  // Returns the call's number.
  uint64_t Enqueue(const NcclLane::Use& lane, std::span<CallData> calls, Stream stream,
                   bool on_own_stream, Observation* observation);

  // Frees a communicator whose calls have ended, without waiting for its other members.
  void Destroy(const NcclLane::Resources& lane);

  // Has the poller submit the lane's callbacks, until none is left.
  void ServeCallbacks(const std::shared_ptr<NcclLane>& lane);

  // Throws once a call on the GPU has failed, since all later ones wait behind it.
  void ThrowIfFailed() {
    if (tracker_.failed_group() != nullptr) ThrowFailure();
  }
  [[noreturn]] void ThrowFailure();

 private:
  uint64_t OrderAfterLastCall(Stream stream, uint64_t capture) RW_REQUIRES(issue_mutex_);
  uint64_t Begin(const NcclLane::Use& lane, std::span<const CallData> calls, bool captured)
      RW_REQUIRES(issue_mutex_);
  template <class Step>
  void LaunchOrFail(const NcclLane::Use& lane, const CallData& call, const Step& step)
      RW_REQUIRES(issue_mutex_);
  void ThrowNcclErrors() RW_REQUIRES(issue_mutex_);
  void Poll(HelperThread& thread);
  void StartAbort();

  const std::shared_ptr<Health> health_;
  std::atomic<bool> stopped_ = false;

  Mutex issue_mutex_;  // NCCL allows no parallel launches on one device.
  std::vector<std::shared_ptr<NcclComm>> comms_ RW_GUARDED_BY(issue_mutex_);
  gpu::Event handover_ RW_GUARDED_BY(issue_mutex_);
  uint64_t last_stream_ RW_GUARDED_BY(issue_mutex_) = 0;
  gpu::Event last_captured_call_ RW_GUARDED_BY(issue_mutex_);
  uint64_t last_capture_ RW_GUARDED_BY(issue_mutex_) = 0;
  std::list<DetachableThread> destroying_ RW_GUARDED_BY(issue_mutex_);
  // These wait for the program to destroy its graphs, so nobody waits for them.
  std::list<DetachableThread> destroying_captured_ RW_GUARDED_BY(issue_mutex_);
  std::atomic<uint64_t> last_captured_ = 0;

  std::once_flag abort_once_;
  std::atomic<bool> aborting_ = false;
  std::optional<DetachableThread> abort_;

  CallTracker tracker_;

  Mutex poller_mutex_;
  std::set<std::shared_ptr<NcclLane>> lanes_with_callbacks_ RW_GUARDED_BY(poller_mutex_);
  std::unique_ptr<HelperThread> poller_ RW_GUARDED_BY(poller_mutex_);  // Null once stopped.
};

}  // namespace rankwise::internal
