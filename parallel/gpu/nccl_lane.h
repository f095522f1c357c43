#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <set>
#include <tuple>

#include "parallel/gpu/gpu_backend.h"
#include "parallel/gpu/nccl_comm.h"
#include "runtime/cuda/device.h"

namespace rankwise::internal {

class NcclBackend;

// One group's communicator and stream. Its calls have the numbers that the CallTracker gives them.
class NcclLane final : public GpuLane, public std::enable_shared_from_this<NcclLane> {
 public:
  // What the lane frees when it closes. The backend uses it under its issue lock.
  struct Resources {
    explicit Resources(std::shared_ptr<NcclComm> comm) : comm(std::move(comm)) {}

    // NCCL connects at first use, and blocks the host until the peers do. Nothing could throw from
    // there, so the first call of each pattern is checked before it is launched.
    bool MayConnect(std::span<const CallData> calls);

    std::shared_ptr<NcclComm> comm;  // Null in a group of one.
    gpu::OwnedStream stream{/*high_priority=*/true};
    std::set<std::tuple<CallKind, int, bool>> patterns;
    gpu::Event last_captured_call;
    bool captured = false;
  };

  // Keeps the lane from closing, or throws if its group is closed. A user counts itself and then
  // looks at the group, while Close() does it the other way round, so one sees the other.
  class Use {
   public:
    explicit Use(NcclLane& lane);
    ~Use() { --lane_.users_; }

    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

    Resources& resources() const { return *lane_.resources_; }
    const std::shared_ptr<CallLane>& checks() const { return lane_.checks_; }
    void NoteIssued(uint64_t number) const { lane_.last_issued_ = number; }

   private:
    NcclLane& lane_;
  };

  NcclLane(std::shared_ptr<NcclBackend> backend, std::shared_ptr<CallLane> checks,
           std::shared_ptr<NcclComm> comm);

  void Run(std::span<CallData> calls, Stream stream,
           std::unique_ptr<Observation> observation) override;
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

  ncclComm* raw_comm() override;
  Stream stream() override { return Use(*this).resources().stream; }

  using Lane::SubmitCallbacksInOrder;

 private:
  void Expect(uint64_t number) override;
  uint64_t Enqueue(std::span<CallData> calls, Stream stream, bool on_own_stream,
                   Observation* observation);

  const std::shared_ptr<NcclBackend> backend_;
  const std::shared_ptr<CallLane> checks_;
  std::optional<Resources> resources_;
  std::atomic<int> users_ = 0;
  std::atomic<uint64_t> last_issued_ = 0;  // Of the calls that were not captured.
};

}  // namespace rankwise::internal
