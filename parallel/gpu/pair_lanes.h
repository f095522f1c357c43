#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "parallel/gpu/nccl_lane.h"

namespace rankwise::internal {

// The GPU's transfers in a group that overlaps them. One communicator runs its calls in order, so
// each peer and direction has a lane and a communicator of its own.
//
// Those are made at the first contact: the first transfer with a peer, which holds up the host
// until that peer makes its first with this rank. Both directions connect then, so that either may
// come first on either rank.
class PairLanes final : public GpuLane, public std::enable_shared_from_this<PairLanes> {
 public:
  PairLanes(std::shared_ptr<NcclBackend> backend, std::shared_ptr<TransferLane> checks,
            GpuSettings settings);

  void Run(std::span<CallData> calls, Stream stream,
           std::unique_ptr<Observation> observation) override {
    Order(Start(calls, stream, std::move(observation)), stream);
  }
  uint64_t Start(std::span<CallData> calls, Stream stream,
                 std::unique_ptr<Observation> observation) override;
  Outcome Progress(uint64_t number) override;
  void Hurry() override;
  void Await(uint64_t number) override;
  void Drain() override;
  bool IsIdle() override;
  void Close(std::optional<CallSite> site) override;
  void Order(uint64_t number, Stream stream) override;
  bool HoldsMemory(uint64_t number) override;
  [[noreturn]] void ThrowFailure() override;

  std::vector<LaneCalls> Divide(std::span<const CallData> calls) override;
  bool SubmitEndedCallbacks() override { return SubmitCallbacksInAnyOrder(); }

 private:
  // A call of one of the lanes, which last as long as this object.
  struct Part {
    NcclLane* lane;
    uint64_t number;
  };
  using Parts = std::vector<Part>;

  void Expect(uint64_t number) override;
  void Contact(const CallData& first);
  std::vector<std::shared_ptr<NcclComm>> MakeCommunicators(const CallData& first);
  NcclLane& AddLane(int peer, std::shared_ptr<NcclComm> comm, NcclLane::Role role);
  uint64_t Remember(Parts parts, uint64_t capture);
  Parts PartsOf(uint64_t number) const;
  std::shared_ptr<NcclLane> FindLane(int peer, bool sending) const;
  std::vector<std::shared_ptr<NcclLane>> lanes() const;

  const std::shared_ptr<NcclBackend> backend_;
  const std::shared_ptr<TransferLane> checks_;
  const GpuSettings settings_;
  std::atomic<int> users_ = 0;
  std::vector<Mutex> contact_mutexes_;  // By peer.

  mutable Mutex mutex_;
  std::map<std::pair<int, bool>, std::shared_ptr<NcclLane>> lanes_ RW_GUARDED_BY(mutex_);
  uint64_t started_ RW_GUARDED_BY(mutex_) = 0;
  std::map<uint64_t, Parts> calls_ RW_GUARDED_BY(mutex_);  // One that is missing has completed.
  size_t prune_at_ RW_GUARDED_BY(mutex_) = 0;
  uint64_t last_capture_ RW_GUARDED_BY(mutex_) = 0;
};

}  // namespace rankwise::internal
