#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "parallel/gpu/call_tracker.h"
#include "parallel/gpu/captured_calls.h"
#include "parallel/gpu/connections.h"
#include "parallel/gpu/gpu_backend.h"
#include "parallel/gpu/nccl_comm.h"
#include "runtime/cuda/device.h"

namespace rankwise::internal {

class NcclBackend;

// One communicator, its stream and its calls: all those of a group or, in a group that overlaps its
// transfers, those with one peer in one direction. Its calls have the CallTracker's numbers.
class NcclLane final : public OrderedGpuLane, public std::enable_shared_from_this<NcclLane> {
 public:
  // In the communicator of a pair, the sender is rank 0 and the receiver rank 1.
  enum class Role : uint8_t { kMember, kSender, kReceiver };

  // Keeps a lane from closing, or throws if its group is closed. A user counts itself and then
  // looks at the group, while Close() does it the other way round, so one sees the other.
  class Use {
   public:
    Use(std::atomic<int>& users, const GroupStatus& group);
    explicit Use(NcclLane& lane) : Use(lane.users_, lane.status()) {}
    ~Use() { --users_; }

    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

   private:
    std::atomic<int>& users_;
  };

  NcclLane(std::shared_ptr<NcclBackend> backend, std::shared_ptr<Lane> checks,
           std::shared_ptr<NcclComm> comm, const GpuSettings& settings, Role role);

  void Run(std::span<CallData> calls, Stream stream,
           std::unique_ptr<Observation> observation) override;
  uint64_t Start(std::span<CallData> calls, Stream stream,
                 std::unique_ptr<Observation> observation) override;
  Outcome Progress(uint64_t number) override;
  void Hurry() override { tracker_.Hurry(); }
  void Await(uint64_t number) override;
  void Drain() override;
  bool IsIdle() override;
  void Close(std::optional<CallSite> site) override;
  void Order(uint64_t number, Stream stream) override;
  bool HoldsMemory(uint64_t number) override;
  [[noreturn]] void ThrowFailure() override;

  std::vector<LaneCalls> Divide(std::span<const CallData> calls) override;
  bool SubmitEndedCallbacks() override { return SubmitCallbacksInOrder(); }
  ncclComm* raw_comm() override;
  Stream stream() override;
  std::shared_ptr<Storage> Allocate(int64_t bytes, Stream stream,
                                    std::optional<CallSite> registering) override;
  std::shared_ptr<NcclComm> Split(int color, int key, const GpuSettings& settings,
                                  CallSite site) override;

  // Start(), for one part of a batch. `join` may have the lane's stream wait for the other
  // parts, before the observation ends.
  uint64_t StartPart(std::span<CallData> calls, Stream stream, Observation* observation,
                     const std::function<void(Stream)>& join);

  // These two involve any number of lanes. See GpuBackend.
  static void FollowWriters(NcclBackend& backend, const ConstTensorView& memory, Stream stream);
  static void Replay(NcclBackend& backend, std::span<const LaneCalls> captured, Stream stream,
                     const std::function<void()>& launch);

  // For the backend.
  CallTracker& tracker() { return tracker_; }
  const std::shared_ptr<NcclComm>& comm() const { return comm_; }  // Null without peers.

 private:
  // A stream, and what identifies it. A handle will not do: it may be a new stream's, or stand for
  // each thread's own.
  struct Place {
    static Place Of(Stream stream);

    Stream stream;
    uint64_t capture;  // 0 if it is in none.
    uint64_t id;       // 0 in a capture, where CUDA does not tell.
  };

  // What the lane frees when it closes.
  struct Resources {
    explicit Resources(bool high_priority) : stream(high_priority) {}

    gpu::OwnedStream stream;
    const uint64_t stream_id = Place::Of(stream).id;
    gpu::Event handover;
    CapturedCalls captured;
  };

  struct Request {
    std::span<CallData> calls;
    Stream stream;
    bool on_own_stream;
    Observation* observation;
    const std::function<void(Stream)>* join = nullptr;
  };

  void Expect(uint64_t number) override;
  uint64_t Enqueue(const Request& request);
  void MeetAndDo(CallSite site, const std::function<void()>& action);

  // These need the backend's issue lock.
  void FollowEarlierCalls(const Place& place);
  void FollowUsersOfBuffers(std::span<const CallData> calls, const Place& place);
  void Precede(uint64_t number, uint64_t capture, const Place& place, Marks* marks);
  void FollowLastCall(const Place& place);
  uint64_t Begin(std::span<const CallData> calls, const Place& caller, bool holds_up_caller,
                 bool has_event, const Blocking& blocking = {});
  void AwaitCheck(uint64_t number);
  void Hold(uint64_t number, const Place& place);
  void End(const Place& place);
  template <class Step>
  void LaunchOrFail(const CallData& call, const Step& step);

  const std::shared_ptr<NcclBackend> backend_;
  const std::shared_ptr<Lane> checks_;
  const std::shared_ptr<NcclComm> comm_;
  const Role role_;
  std::optional<Resources> resources_;
  Tally& tally_;
  CallTracker tracker_;
  std::atomic<int> users_ = 0;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> removed_ = false;
  std::atomic<uint64_t> last_eager_ = 0;    // The number of the last call that was not captured.
  std::atomic<uint64_t> last_capture_ = 0;  // The capture of the last one that was.

  // The backend's issue lock guards the rest.
  Connections connections_;
  Marks before_;  // What the last call follows,
  Marks after_;   // and what work behind it does.
  uint64_t last_stream_id_ = 0;
  uint64_t calls_in_step_ = 0;  // Of last_capture_, those that a Step will replay.
};

}  // namespace rankwise::internal
