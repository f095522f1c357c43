#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "parallel/group/group_state.h"
#include "runtime/cuda/device.h"

namespace rankwise::internal {

// Follows each of this process's calls on the GPU until the members have been seen to agree on it
// and the GPU has finished it. Calls are numbered from 1, and run on the GPU in that order.
//
// A thread of its own checks them, in the same order and by the same means as calls on the CPU. So
// whatever would hang the GPU makes that thread wait, where the monitor can see why.
class CallTracker {
 public:
  // `throw_nccl_errors` is called now and then, on another thread, while calls are unfinished.
  CallTracker(Health& health, bool check_in_background, std::function<void()> throw_nccl_errors);

  // One thread at a time brackets the launch of each call with these. Begin() waits if the GPU or
  // the check is far behind, and gives nothing once a call has failed.
  std::optional<uint64_t> Begin(GroupState& group, std::span<const CallData> calls, bool captured);
  bool AwaitCheck(uint64_t number);  // Returns whether all is well.
  void End(Stream stream);
  uint64_t last_eager() const { return last_eager_; }

  // Makes `stream` wait for a call that was not captured.
  void Order(uint64_t number, Stream stream);

  uint64_t Poll();  // Returns how many calls the GPU has finished.
  uint64_t verified() const { return verified_; }
  void Hurry() {
    if (checked_ < begun_ && checker_) checker_->Wake();
  }

  // Later calls wait behind the one that failed and may use its result, so this fails every group.
  void Fail(const Failure& failure);
  const Failure* failure() const {
    return failed_.load(std::memory_order_acquire) ? &failure_ : nullptr;
  }

  // Afterwards it holds no group, and calls neither CUDA nor the health.
  void Stop();

 private:
  static constexpr uint64_t kCapacity = 1024;

  struct Entry {
    std::shared_ptr<GroupState> group;
    uint64_t turn = 0;
    std::vector<CallData> calls;  // Without their tensors.
    bool captured = false;
    gpu::Event finished;
    uint64_t collectives = 0;  // The group's count, once the calls have been checked.
  };

  Entry& At(uint64_t number) { return entries_[number % kCapacity]; }
  void CheckAll(HelperThread& thread);
  void WatchGpu(HelperThread& thread);
  void LookForErrors();
  void FailOldest(const Error& error);
  void CheckNext();
  bool HasFinished(uint64_t number);
  void WatchOldest();

  Health& health_;
  const std::function<void()> throw_nccl_errors_;
  std::vector<Entry> entries_ = std::vector<Entry>(kCapacity);
  std::vector<const CallData*> later_;
  uint64_t last_eager_ = 0;
  std::atomic<uint64_t> begun_ = 0;
  std::atomic<uint64_t> launched_ = 0;
  alignas(64) std::atomic<uint64_t> checked_ = 0;  // Whether or not the members agreed.
  std::atomic<uint64_t> verified_ = 0;

  // Keeps an event from being recorded anew while a stream is ordered after it. The library's own
  // threads never take it.
  std::mutex event_mutex_;
  std::mutex poll_mutex_;  // Keeps an unfinished call's entry from being reused.
  std::atomic<uint64_t> finished_ = 0;
  uint64_t stalled_ = 0;
  std::shared_ptr<GroupState> stalled_group_;
  bool stopped_ = false;

  std::once_flag failing_;
  std::atomic<bool> failed_ = false;
  Failure failure_;
  std::optional<HelperThread> checker_;  // Without it, the caller checks.
  std::optional<HelperThread> watcher_;
};

}  // namespace rankwise::internal
