#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "context/mutex.h"
#include "parallel/gpu/call_order.h"
#include "parallel/gpu/connections.h"
#include "parallel/gpu/gpu_failure.h"
#include "parallel/order/call_lane.h"
#include "runtime/cuda/device.h"

namespace rankwise::internal {

// Follows each call of one communicator until the members have been seen to agree on it and the GPU
// has finished it. Calls are numbered on from the tally, and run on the GPU in that order.
//
// A thread of its own, the checker, compares them by the same means as calls on the CPU, so the
// monitor sees whom they wait for. Holds wait for that thread, so it never calls CUDA.
class CallTracker {
 public:
  enum class Checker : uint8_t {
    kNone,     // Callers do all the checking.
    kNapping,  // Between calls it looks up every moment, since it may share a core with them.
    kPolling,  // It has a core to spare.
  };

  // `checks` is a CallLane, or a TransferLane if the calls are transfers with one peer.
  CallTracker(std::shared_ptr<Lane> checks, Tally& tally, GpuFailure& failure, Checker checker);

  // One thread at a time brackets a launch with Begin() and End(). There is no room for one while
  // the GPU or the checker is far behind. The GPU runs the call after those that `before` marks. A
  // call that has no event of its own counts as finished once the one before it has.
  bool HasRoom() const { return begun_ - std::min<uint64_t>(checked_, finished_) < kCapacity; }
  uint64_t last_number() const { return begun_.load(std::memory_order_relaxed); }
  void Begin(std::span<const CallData> calls, const Marks& before, const Marks& after,
             bool has_event, const Blocking& blocking);
  void End(Stream stream);
  uint64_t last_with_event() const { return last_with_event_; }

  // Makes `stream` wait for a call that has an event. Adds what it then follows to `marks`.
  void Order(uint64_t number, Stream stream, Marks* marks = nullptr);

  // The program wants the calls up to this one, so their timeouts run even if they overlap others.
  void NoteAwaited(uint64_t number);
  uint64_t awaited() const { return awaited_; }

  // Does the checks up to this one, as far as they are due and the checker is not at them. They may
  // wait for the peers. Returns whether all are done, whether or not the members agreed.
  bool HelpCheck(uint64_t number);
  void Hurry();

  uint64_t Poll();  // Returns the number of the last call that the GPU has finished.
  // The members have agreed on the calls up to the first. Those up to the second count as verified,
  // since they did so before any call on the GPU had failed.
  uint64_t agreed() const { return agreed_; }
  uint64_t verified() const { return verified_; }
  bool IsComplete(uint64_t number) {
    return verified_ >= number && (finished_ >= number || Poll() >= number);
  }
  bool HasUnfinishedCalls() const { return finished_ < begun_; }

  // The oldest call that all members have issued and the GPU has not finished.
  std::optional<Wait> OldestUnfinished();

  // For an error of this rank's, which it takes to be that of the oldest unfinished call.
  void Fail(const Error& error);

  // The last two steps. The first finishes the checks, and returns whether all have passed.
  bool StopChecking();
  void FreeEvents();

 private:
  static constexpr uint64_t kCapacity = 1024;

  struct Entry {
    std::vector<CallData> calls;  // Without their tensors.
    Marks before;
    Marks after;
    uint64_t turn = 0;
    uint64_t collectives = 0;  // The group's count, once the calls have been checked.
    bool confirms = false;
    bool has_event = false;
    std::optional<gpu::Event> finished;
  };

  Entry& At(uint64_t number) { return entries_[number % kCapacity]; }
  void RunChecker(HelperThread& thread);
  bool AwaitCalls(HelperThread& thread);
  void AwaitObstacle(Mark obstacle);
  std::optional<Mark> CheckThrough(uint64_t number, Backoff::Style style) RW_REQUIRES(check_mutex_);
  CallLane::Checked CheckInTurn(uint64_t number, Backoff::Style style) RW_REQUIRES(check_mutex_);
  bool HasFinished(uint64_t number) RW_REQUIRES(poll_mutex_);

  const std::shared_ptr<Lane> checks_;
  CallLane* const turns_;  // The same lane, unless it is a TransferLane.
  GroupStatus& group_;
  Tally& tally_;
  GpuFailure& failure_;
  const Checker kind_;

  std::vector<Entry> entries_ = std::vector<Entry>(kCapacity);
  uint64_t last_with_event_ = 0;
  std::atomic<uint64_t> begun_ = tally_.passed.load();
  std::atomic<uint64_t> launched_ = begun_.load();
  std::atomic<uint64_t> awaited_ = begun_.load();

  // Keeps an entry from being written anew while a stream is ordered after it. The library's own
  // threads never take it.
  Mutex entry_mutex_;

  Mutex poll_mutex_;  // Keeps an unfinished call's entry from being reused.
  std::atomic<uint64_t> finished_ = begun_.load();
  std::optional<Wait> oldest_ RW_GUARDED_BY(poll_mutex_);
  bool stopped_ RW_GUARDED_BY(poll_mutex_) = false;

  alignas(64) Mutex check_mutex_;  // Whoever has it is the checker for now.
  std::vector<const CallData*> later_ RW_GUARDED_BY(check_mutex_);
  std::atomic<uint64_t> checked_ = begun_.load();  // Whether or not the members agreed.
  std::atomic<uint64_t> agreed_ = begun_.load();
  std::atomic<uint64_t> verified_ = begun_.load();

  alignas(64) std::optional<HelperThread> checker_;
};

}  // namespace rankwise::internal
