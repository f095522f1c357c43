#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "parallel/cpu/cpu_backend.h"
#include "parallel/order/lane.h"
#include "runtime/helper_thread.h"

namespace rankwise::internal {

// A group's calls on the CPU, one after another.
//
// It is a ticket lock around the CPU backend: each call takes a number, and has the backend to
// itself when its turn comes. A plain call takes its turn on the caller's thread, an asynchronous
// one on the lane's worker or in a wait, and the check of a call on the GPU on the checker's
// thread.
class CallLane final : public Lane {
 public:
  // `hurry_checks` wakes the checker, when a call waits for turns that may be the checker's.
  CallLane(std::shared_ptr<GroupStatus> status, std::unique_ptr<CpuBackend> backend,
           std::function<void()> hurry_checks);

  void Run(std::span<CallData> calls, Stream stream,
           std::unique_ptr<Observation> observation) override;
  uint64_t Start(std::span<CallData> calls, Stream stream,
                 std::unique_ptr<Observation> observation) override;
  Outcome Progress(uint64_t number) override;
  void Hurry() override;
  void Await(uint64_t number) override;
  void Drain() override { AwaitTurn(next_number_); }
  bool IsIdle() override { return turn_ == next_number_; }
  void Close(std::optional<CallSite> site) override;

  // Runs a barrier and then `action` as one call, so that the monitor bounds both.
  void MeetAndDo(CallSite site, const std::function<void()>& action);

  // For the checks of calls on the GPU. CheckInTurn() compares `calls`, whose turn has the given
  // number, and perhaps some `later` ones that follow directly. With `confirms`, the members
  // then meet once more.
  struct Checked {
    bool agreed = false;
    uint64_t collectives = 0;  // The group's count after `calls`.
    int extra = 0;             // The later ones that agreed too.
  };
  uint64_t TakeNumber() { return next_number_.fetch_add(1, std::memory_order_relaxed); }
  Checked CheckInTurn(uint64_t number, std::span<CallData> calls,
                      std::span<const CallData* const> later, bool confirms, Backoff::Style style);

 private:
  static constexpr uint64_t kNoTurn = UINT64_MAX;

  struct Queued {
    uint64_t number;
    std::vector<CallData> calls;
    std::unique_ptr<Observation> observation;
  };

  void Expect(uint64_t number) override;
  void RunWorker(HelperThread& thread);
  bool RunQueued(uint64_t before, Backoff::Style style, Demand demand);

  // Returns once every call before `number` has ended, running those that are queued.
  void AwaitTurn(uint64_t number, Demand demand = {}) {
    if (turn_.load(std::memory_order_acquire) < number) AwaitTurnSlowly(number, demand);
  }
  void AwaitTurnSlowly(uint64_t number, Demand demand);

  template <class Body>
  void RunInNextTurn(std::span<const CallData> calls, const Body& body);
  template <class Body>
  bool InTurn(uint64_t number, std::span<const CallData> calls, const Body& body);
  void PassTurn(uint64_t next) { turn_.store(next, std::memory_order_release); }
  void Execute(std::span<CallData> calls, Waiter& waiter, Observation* observation = nullptr);
  void GiveUp(std::span<const CallData> calls, const std::exception& error);

  std::unique_ptr<CpuBackend> backend_;  // It belongs to whoever has the turn. Null once closed.
  const std::function<void()> hurry_checks_;

  std::atomic<uint64_t> next_number_ = 0;
  std::atomic<uint64_t> turn_ = 0;                // Every call below this number has ended.
  std::atomic<uint64_t> first_failed_ = kNoTurn;  // Every later call fails too.

  Mutex queue_mutex_;
  std::deque<Queued> queue_ RW_GUARDED_BY(queue_mutex_);
  std::unique_ptr<HelperThread> worker_ RW_GUARDED_BY(queue_mutex_);  // Started at first need.
  bool has_second_core_ RW_GUARDED_BY(queue_mutex_) = false;
  std::atomic<int64_t> queued_ = 0;  // The queue's length.
  std::atomic<uint64_t> started_ = 0;
  std::atomic<bool> any_own_timeout_ = false;
};

}  // namespace rankwise::internal
