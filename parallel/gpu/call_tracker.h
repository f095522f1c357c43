#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "context/mutex.h"
#include "parallel/order/call_lane.h"
#include "runtime/cuda/device.h"

namespace rankwise::internal {

// Follows each of this process's calls on the GPU until the members have been seen to agree on it
// and the GPU has finished it. Calls are numbered from 1, and run on the GPU in that order.
//
// A thread of its own, the checker, compares them in the same order and by the same means as calls
// on the CPU. So whatever would hang the GPU makes that thread wait, where the monitor can see why.
class CallTracker {
 public:
  CallTracker(Health& health, bool check_in_background);

  // One thread at a time makes room for a call, and brackets its launch with Begin() and End().
  // There is no room while the GPU or the checker is far behind. Begin() gives nothing once a call
  // has failed.
  bool HasRoom() const { return begun_ - std::min<uint64_t>(checked_, finished_) < kCapacity; }
  void AwaitRoom(const std::function<void()>& throw_nccl_errors);
  std::optional<uint64_t> Begin(const std::shared_ptr<CallLane>& checks,
                                std::span<const CallData> calls, bool captured);
  bool AwaitCheck(uint64_t number);  // Returns whether all is well.
  void End(Stream stream);
  uint64_t last_eager() const { return last_eager_; }

  // Makes `stream` wait for a call that was not captured.
  void Order(uint64_t number, Stream stream);

  uint64_t Poll();  // Returns how many calls the GPU has finished.
  uint64_t verified() const { return verified_; }
  bool IsComplete(uint64_t number) { return Poll() >= number && verified_ >= number; }
  void Hurry();

  // For a look now and then. The first fails the oldest unfinished call, if there is one and
  // `throw_nccl_errors` throws. The second shows the monitor the oldest call that all members have
  // issued and the GPU has not finished.
  void LookForErrors(const std::function<void()>& throw_nccl_errors);
  void ShowOldest();

  // For a group that has failed and has a call in flight. Later calls wait behind that one and may
  // use its result, so this fails every group.
  void Fail(const std::shared_ptr<GroupStatus>& group);
  const GroupStatus* failed_group() const {
    return failed_.load(std::memory_order_acquire) ? failed_group_.get() : nullptr;
  }

  // Afterwards it holds no lane, and does not call CUDA.
  void Stop();

 private:
  static constexpr uint64_t kCapacity = 1024;

  struct Entry {
    std::shared_ptr<CallLane> checks;
    uint64_t turn = 0;
    std::vector<CallData> calls;  // Without their tensors.
    bool captured = false;
    gpu::Event finished;
    uint64_t collectives = 0;  // The group's count, once the calls have been checked.
  };

  Entry& At(uint64_t number) { return entries_[number % kCapacity]; }
  void CheckAll(HelperThread& thread);
  void CheckNext();
  void FailOldest(const Error& error) RW_REQUIRES(poll_mutex_);
  bool HasFinished(uint64_t number) RW_REQUIRES(poll_mutex_);

  Health& health_;
  std::vector<Entry> entries_ = std::vector<Entry>(kCapacity);
  std::vector<const CallData*> later_;
  uint64_t last_eager_ = 0;
  std::atomic<uint64_t> begun_ = 0;
  std::atomic<uint64_t> launched_ = 0;
  alignas(64) std::atomic<uint64_t> checked_ = 0;  // Whether or not the members agreed.
  std::atomic<uint64_t> verified_ = 0;
  std::atomic<bool> stopped_ = false;  // It changes under both of the next two locks.

  // Keeps an event from being recorded anew while a stream is ordered after it. The library's own
  // threads never take it.
  Mutex event_mutex_;

  Mutex poll_mutex_;  // Keeps an unfinished call's entry from being reused.
  std::atomic<uint64_t> finished_ = 0;
  uint64_t shown_ RW_GUARDED_BY(poll_mutex_) = 0;
  std::shared_ptr<GroupStatus> shown_group_ RW_GUARDED_BY(poll_mutex_);

  std::once_flag failing_;
  std::atomic<bool> failed_ = false;
  std::shared_ptr<GroupStatus> failed_group_;  // Written once, before failed_.

  std::optional<HelperThread> checker_;  // Without it, the caller checks.
};

}  // namespace rankwise::internal
