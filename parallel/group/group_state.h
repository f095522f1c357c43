#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "parallel/cpu/cpu_backend.h"
#include "parallel/gpu/gpu_backend.h"
#include "parallel/job/process_exit.h"
#include "parallel/order/transfer_lane.h"
#include "runtime/helper_thread.h"
#include "runtime/observe/observation.h"

namespace rankwise::internal {

// One rank's side of a group: the way that every call takes, from its checks to its backend.
//
// Each call takes a number, and has the host backend to itself when its turn comes. A blocking call
// takes its turn on the caller's thread, an asynchronous one on the group's worker or in a Wait(),
// and the check of a call on the GPU on the checker's thread. A group that overlaps its transfers
// has no turns, and leaves its calls to TransferLane.
//
// A call that only sends a little is posted: it returns, but keeps its turn. Whoever next needs the
// turn concludes it, or else the worker, when the monitor asks.
class GroupState : public std::enable_shared_from_this<GroupState> {
 public:
  struct Parts {
    std::shared_ptr<GroupStatus> watch;
    CpuFabric& fabric;
    std::unique_ptr<CpuBackend> host;
    std::shared_ptr<GpuBackend> gpu;      // Null unless the target is the GPU.
    std::unique_ptr<GpuGroup> gpu_group;  // Null too if the group is host-only.
    bool host_only;
    bool overlap_transfers;
  };

  explicit GroupState(Parts parts);

  // These stay valid after Close().
  const Group& members() const { return watch_->members(); }
  int rank() const { return watch_->rank(); }
  GroupStatus& watch() const { return *watch_; }
  bool host_only() const { return host_only_; }

  void Run(std::span<CallData> calls, Stream stream);
  Ticket Start(std::span<CallData> calls, Stream stream);
  void Wait(Ticket ticket, Stream stream);
  void Synchronize(Ticket ticket);
  bool IsComplete(Ticket ticket);
  bool HasEnded(Ticket ticket);
  void SynchronizeAll();
  static void Replay(std::span<const CapturedCalls> captured, Stream stream,
                     const std::function<void()>& launch);

  std::shared_ptr<Storage> AllocateShared(int64_t bytes);  // Null if there is no such memory.
  MPI_Comm RawMpiComm(CallSite site);
  GpuGroup* gpu_group() const { return gpu_group_.get(); }
  void RequireOpen() const {
    RefuseForkedChild();
    if (closed_.load(std::memory_order_acquire)) ThrowClosed();
  }

  // For the checks of calls on the GPU. CheckInTurn() compares `calls`, whose turn has the given
  // number, and perhaps some `later` ones that follow directly.
  struct Checked {
    bool agreed = false;
    uint64_t collectives = 0;  // The group's count after `calls`.
    int extra = 0;             // The later ones that agreed too.
  };
  uint64_t TakeNumber() { return next_number_.fetch_add(1, std::memory_order_relaxed); }
  Checked CheckInTurn(uint64_t number, std::span<CallData> calls,
                      std::span<const CallData* const> later);

  // Returns once this call on the CPU has ended, and does not throw its error.
  void Await(Ticket ticket);
  void ConcludeInBackground();
  void RefuseNewCalls() { closed_ = true; }
  bool IsIdle() const;
  // Waits for the calls so far, and throws nothing.
  void Settle();
  // Frees the group. `site` is that of a DestroyGroup; at the job's end there is none.
  void Close(std::optional<CallSite> site);

 private:
  static constexpr uint64_t kNoTurn = UINT64_MAX;

  struct Queued {
    uint64_t number;
    std::vector<CallData> calls;
    std::unique_ptr<Observation> observation;
  };

  [[noreturn]] void ThrowClosed() const;
  void RequireUsable();
  bool Prepare(std::span<CallData> calls);
  Ticket EnqueueOnGpu(std::span<CallData> calls, Stream stream, bool detached);
  uint64_t Queue(std::span<CallData> calls, std::unique_ptr<Observation> observation);
  void StartWorker();
  void RunWorker(HelperThread& thread);
  bool RunQueued(uint64_t before, Backoff::Style style);
  bool ConcludePosted(uint64_t before, Backoff::Style style);
  void NoteWaitFor(uint64_t number);
  void ConcludeThreadsLastPost();
  bool HasReturned(uint64_t number) const {
    return turn_.load(std::memory_order_acquire) > number ||
           posted_turn_.load(std::memory_order_acquire) + 1 > number;
  }
  template <class Ready>
  void RunQueuedUntil(uint64_t before, const Ready& ready);
  // Returns once every call before `number` is complete, running those that are queued.
  void AwaitTurn(uint64_t number);
  void AwaitAll();
  template <class Body>
  void RunInNextTurn(const Body& body);
  template <class Body>
  bool InTurn(uint64_t number, const Body& body);
  void Execute(std::span<CallData> calls, Waiter& waiter, Observation* observation = nullptr);
  bool CanPost(std::span<const CallData> calls, const Observation* observation) const;
  void Post(CallData& call);
  void ThrowIfFailed(Ticket ticket) const;

  const std::shared_ptr<GroupStatus> watch_;
  const bool host_only_;
  CpuFabric& fabric_;
  std::unique_ptr<CpuBackend> host_;
  std::shared_ptr<GpuBackend> gpu_;
  std::unique_ptr<GpuGroup> gpu_group_;
  const bool needs_mpi_thread_;  // Only the thread that made the job may call.
  MPI_Comm raw_mpi_comm_ = MPI_COMM_NULL;

  std::atomic<uint64_t> next_number_ = 0;
  std::atomic<uint64_t> turn_ = 0;
  std::atomic<uint64_t> posted_turn_ = kNoTurn;  // The latest. With none, one more is 0.
  std::atomic<uint64_t> to_conclude_ = kNoTurn;  // Whoever takes that turn from here has it.
  std::atomic<uint64_t> first_failed_ = kNoTurn;
  std::atomic<uint64_t> last_gpu_ticket_ = 0;
  std::atomic<bool> closed_ = false;

  std::mutex queue_mutex_;
  std::deque<Queued> queue_;
  std::atomic<int64_t> queued_ = 0;
  std::atomic<uint64_t> started_ = 0;
  bool has_second_core_ = false;
  std::optional<HelperThread> worker_;  // Started at first need.
  std::optional<TransferLane> open_transfers_;
};

}  // namespace rankwise::internal
