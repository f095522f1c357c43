#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "parallel/cpu/cpu_backend.h"
#include "runtime/helper_thread.h"
#include "runtime/observe/observation.h"

namespace rankwise::internal {

// The calls of a group that overlaps its transfers: each starts at once, and they end in any order.
//
// Whoever waits or asks moves all of them on, and so does a worker. The worker alone writes the
// ledger, where it shows the call that the program waits for, or else the oldest.
class TransferLane {
 public:
  TransferLane(GroupStatus& watch, CpuBackend& host);

  // Returns the number of these prepared calls, or nothing after Stop().
  std::optional<uint64_t> Start(std::span<CallData> calls,
                                std::unique_ptr<Observation> observation);

  // A call has ended once it is complete or has failed. None of these throws a call's error.
  bool HasEnded(uint64_t number);
  bool HasFailed(uint64_t number) const;
  bool IsIdle() const;
  void Await(uint64_t number);
  void AwaitAll();

  // Waits for all calls, and lets go of the backend and the ledger.
  void Stop();

 private:
  struct Open {
    std::vector<CallData> calls;
    std::vector<Transfer> transfers;
    std::unique_ptr<Observation> observation;
  };

  void RunWorker(HelperThread& thread);
  void ShowOneCall();
  // The rest need the mutex.
  std::optional<uint64_t> CallToShow() const;
  void Advance();
  void Fail(const std::exception& error);
  void GiveUpAll();

  GroupStatus& watch_;
  CpuBackend& host_;
  mutable std::mutex mutex_;
  std::map<uint64_t, Open> open_;
  std::set<uint64_t> failed_;
  std::multiset<uint64_t> long_awaited_;
  bool stopped_ = false;
  std::atomic<uint64_t> started_ = 0;
  std::optional<HelperThread> worker_;
};

}  // namespace rankwise::internal
