#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "parallel/cpu/cpu_backend.h"
#include "parallel/health/call_error.h"
#include "parallel/order/lane.h"
#include "runtime/helper_thread.h"

namespace rankwise::internal {

// The calls of a group that overlaps its transfers. Each starts at once, and waits only for earlier
// ones with the same peer, direction and tag, so they end in any order.
//
// Whoever waits or asks moves all of them on, and so does a worker. Nothing waits while it holds
// the lock. The worker alone writes the ledger, which shows one call at a time: of those that the
// program waits for, the one whose time is up first; else the newest that it has asked about; else
// the oldest.
class TransferLane final : public Lane {
 public:
  TransferLane(std::shared_ptr<GroupStatus> status, std::unique_ptr<CpuBackend> backend);

  void Run(std::span<CallData> calls, Stream stream,
           std::unique_ptr<Observation> observation) override {
    Synchronize(Start(calls, stream, std::move(observation)));
  }
  uint64_t Start(std::span<CallData> calls, Stream stream,
                 std::unique_ptr<Observation> observation) override;
  Outcome Progress(uint64_t number) override;
  void Await(uint64_t number) override { Await(number, status().health().style()); }
  void Drain() override;
  bool IsIdle() override;
  void Close(std::optional<CallSite> site) override;

  // Compares transfers on the GPU with the peers', and returns whether they agree. Their timeout
  // runs once `is_awaited`. It works until Close(), even if the group takes no new calls.
  bool Check(std::span<const CallData> calls, const std::function<bool()>& is_awaited);

 private:
  struct Pending {
    std::vector<CallData> calls;
    std::vector<Transfer> transfers;
    size_t finished = 0;  // Of the transfers.
    std::unique_ptr<Observation> observation;
    std::optional<Seconds> deadline;  // By RunningTime(), once the program waits for it.
  };
  using PendingCalls = std::map<uint64_t, Pending>;

  void Expect(uint64_t number) override;
  void NotePoll(uint64_t number) override;
  void Await(uint64_t number, Backoff::Style style);
  void RunWorker(HelperThread& thread);
  void ShowOneCall();

  uint64_t Open(std::vector<CallData> calls, std::unique_ptr<Observation> observation)
      RW_REQUIRES(mutex_);
  std::optional<uint64_t> CallToShow() const RW_REQUIRES(mutex_);
  std::vector<Need> NeedsOf(uint64_t number) const RW_REQUIRES(mutex_);
  void NoteAwaited(uint64_t number) RW_REQUIRES(mutex_);
  void Advance() RW_REQUIRES(mutex_);
  void CompleteFinished() RW_REQUIRES(mutex_);
  void GiveUp() RW_REQUIRES(mutex_);
  void End(PendingCalls::iterator call, Outcome outcome) RW_REQUIRES(mutex_);

  Mutex mutex_;
  std::unique_ptr<CpuBackend> backend_ RW_GUARDED_BY(mutex_);  // Null once closed.
  PendingCalls pending_ RW_GUARDED_BY(mutex_);
  std::set<uint64_t> failed_ RW_GUARDED_BY(mutex_);
  std::set<std::pair<Seconds, uint64_t>> awaited_ RW_GUARDED_BY(mutex_);  // Deadlines and numbers.
  std::set<uint64_t> polled_ RW_GUARDED_BY(mutex_);
  std::vector<const Transfer*> finished_ RW_GUARDED_BY(mutex_);
  std::optional<CallError> error_ RW_GUARDED_BY(mutex_);
  bool abandoned_ RW_GUARDED_BY(mutex_) = false;
  std::atomic<uint64_t> started_ = 0;
  std::unique_ptr<HelperThread> worker_ RW_GUARDED_BY(mutex_);  // Started at first need.
};

}  // namespace rankwise::internal
