// The GPU backend: the order of calls on streams, and the life of NCCL's communicators.

#include <list>
#include <set>

#include "context/log.h"
#include "parallel/gpu/call_tracker.h"
#include "parallel/gpu/nccl_calls.h"
#include "parallel/health/call_error.h"
#include "parallel/job/deadline.h"
#include "runtime/cuda/device_storage.h"
#include "runtime/observe/observation.h"

namespace rankwise::internal {
namespace {

constexpr Seconds kAbortLimit(10);
constexpr auto kNewsTakes = std::chrono::milliseconds(400);
constexpr auto kAbortTakes = std::chrono::seconds(2);

struct NcclGroup : GpuGroup {
  ncclComm* raw_comm() const override { return comm ? comm->get() : nullptr; }
  Stream stream() const override { return own_stream; }

  // NCCL connects at first use, and blocks the host until the peers do. Nothing could throw from
  // there, so the first call of each pattern is checked before it is launched.
  bool MayConnect(std::span<const CallData> calls) {
    bool first = false;
    for (const CallData& call : calls) {
      const Signature& signature = call.signature;
      first |= patterns.insert({signature.kind, signature.root, signature.table != 0}).second;
    }
    return first && comm;
  }

  std::set<std::tuple<CallKind, int, bool>> patterns;
  std::shared_ptr<NcclComm> comm;  // Null in a group of one.
  gpu::OwnedStream own_stream{/*high_priority=*/true};
  gpu::Event captured_call;  // The latest.
  bool captured = false;
};

// A call into NCCL that may never return, on a thread that can be left behind.
class DetachableThread {
 public:
  explicit DetachableThread(std::function<void()> body)
      : thread_(StartThread("rankwise-nccl", [done = done_, body = std::move(body)] {
          try {
            gpu::BindHelperThread();
            body();
          } catch (const Error& error) {
            Log(error.what());
          }
          *done = true;
        })) {}
  ~DetachableThread() { done() ? thread_.join() : thread_.detach(); }

  bool done() const { return *done_; }

 private:
  std::shared_ptr<std::atomic<bool>> done_ = std::make_shared<std::atomic<bool>>(false);
  std::thread thread_;
};

class NcclBackend : public GpuBackend,
                    public gpu::StreamVerifier,
                    public std::enable_shared_from_this<NcclBackend> {
 public:
  NcclBackend(Health& health, bool check_in_background)
      : health_(health), tracker_(health, check_in_background, [this] { ThrowNcclErrors(); }) {}

  GroupId NewGroupId() override {
    gpu::Bind();
    ncclUniqueId id;
    CheckNccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
    return std::bit_cast<GroupId>(id);
  }

  std::unique_ptr<GpuGroup> Join(const GroupId& id, int rank, int size) override {
    gpu::Bind();
    auto group = std::make_unique<NcclGroup>();
    if (size == 1) return group;
    group->comm = std::make_shared<NcclComm>(std::bit_cast<ncclUniqueId>(id), rank, size);
    const std::lock_guard lock(issue_mutex_);
    comms_.push_back(group->comm);
    return group;
  }

  // Destroying waits for the other members, so each communicator gets a thread, and ranks may
  // choose different orders.
  void Leave(std::unique_ptr<GpuGroup> leaving) override {
    const auto& group = static_cast<const NcclGroup&>(*leaving);
    // At the job's end, a graph that is still alive would keep the thread for ever.
    if (!group.comm || aborting_ || (stopped_ && group.captured)) return;
    const std::lock_guard lock(issue_mutex_);
    if (std::erase(comms_, group.comm) == 0) return;
    std::list<DetachableThread>& threads = group.captured ? departures_of_captured_ : departures_;
    threads.remove_if(std::mem_fn(&DetachableThread::done));
    threads.emplace_back([comm = group.comm] { comm->Destroy(); });
  }

  Ticket Enqueue(GroupState& state, std::span<CallData> calls, Stream stream, bool detached,
                 Observation* observation) override try {
    auto& group = static_cast<NcclGroup&>(*state.gpu_group());
    gpu::Bind();
    for (const CallData& call : calls) ForEachView(call, gpu::RequireOnDevice);
    const uint64_t capture = gpu::CaptureId(stream);
    for (CallData& call : calls) call.signature.captured = capture != 0 ? 1 : 0;

    const std::lock_guard lock(issue_mutex_);
    ThrowIfFailed();
    if (detached) {
      handover_.Record(stream);
      stream = group.own_stream;
      handover_.Precede(stream);
    }
    const uint64_t stream_id = OrderAfterLastCall(stream, capture);
    for (const CallData& call : calls) {
      ForEachView(call, [&](const ConstTensorView& view) { gpu::BeginUse(view, stream); });
    }
    uint64_t number = 0;
    {  // What these two enqueue as they end is part of the call, so it comes before the events.
      const Observation::Scope observed(observation, stream);
      const NcclCalls launch(calls, group.comm.get(), state.rank(), state.members().size(), stream);
      number = Begin(state, calls, capture != 0);
      if (group.MayConnect(calls) && !tracker_.AwaitCheck(number)) ThrowFailure();
      LaunchOrFail(state, [&] { launch.Launch(); });
    }
    LaunchOrFail(state, [&] {
      for (const CallData& call : calls) {
        ForEachView(call, [&](const ConstTensorView& view) { gpu::EndUse(view, stream); });
      }
      if (capture != 0) NoteCapturedCall(group, number, stream, capture);
      tracker_.End(stream);
    });
    last_stream_ = stream_id;
    return {.number = number, .location = Location::kGpu, .captured = capture != 0};
  } catch (...) {
    throw;  // With the locks released: see OnTerminate().
  }

  Ticket Replay(std::span<const CapturedCalls> captured, Stream stream,
                const std::function<void()>& launch) override try {
    gpu::Bind();
    const std::lock_guard lock(issue_mutex_);
    ThrowIfFailed();
    const uint64_t stream_id = OrderAfterLastCall(stream, /*capture=*/0);
    // Only the last call has an event, which marks the end of the whole graph.
    for (const auto& [group, calls] : captured.first(captured.size() - 1)) {
      Begin(*group, calls, /*captured=*/true);
      tracker_.End(stream);
    }
    const auto& [group, calls] = captured.back();
    const uint64_t number = Begin(*group, calls, /*captured=*/false);
    LaunchOrFail(*group, [&] {
      launch();
      tracker_.End(stream);
    });
    last_stream_ = stream_id;
    return {.number = number, .location = Location::kGpu};
  } catch (...) {
    throw;  // With the locks released: see OnTerminate().
  }

  void Order(GroupState& state, Ticket ticket, Stream stream) override {
    ThrowIfFailed();
    gpu::Bind();
    if (ticket.captured)
      return static_cast<NcclGroup&>(*state.gpu_group()).captured_call.Precede(stream);
    tracker_.Order(ticket.number, stream);
  }

  bool IsComplete(Ticket ticket) override {
    if (ticket.captured) Throw<RuntimeError>("a captured call completes only when its graph runs");
    if (Succeeded(ticket.number)) return true;
    ThrowIfFailed();
    return false;
  }

  bool IsSettled(Ticket ticket) override {
    return Succeeded(ticket.number) || tracker_.failure() != nullptr;
  }

  bool HasEnded(Ticket ticket) override { return stopped_ || Succeeded(ticket.number); }

  void Synchronize(Ticket ticket) override {
    if (IsComplete(ticket)) return;
    HurryChecks();
    AwaitEarlierCalls(health_, nullptr, [&] { return IsComplete(ticket); });
  }

  void HurryChecks() override { tracker_.Hurry(); }

  void ThrowIfFailed() override {
    if (tracker_.failure() != nullptr) ThrowFailure();
  }

  void AwaitStream(const std::function<bool()>& is_idle) override {
    HurryChecks();
    AwaitEarlierCalls(health_, nullptr, [&] {
      ThrowIfFailed();
      return is_idle();
    });
    // Only a call that has finished can have written anything. A later one may wait for a peer that
    // is waiting for this thread.
    const uint64_t needed = std::max<uint64_t>(tracker_.Poll(), last_captured_);
    AwaitEarlierCalls(health_, nullptr, [&] {
      ThrowIfFailed();
      return tracker_.verified() >= needed;
    });
  }

  void Stop(bool failed) override {
    gpu::SetStreamVerifier(nullptr);
    tracker_.Stop();
    stopped_ = true;
    if (!failed) return;
    StartAbort();
    const Clock::time_point deadline = Clock::now() + kAbortTakes;
    for (Backoff backoff(Backoff::Style::kSleep); !abort_->done() && Clock::now() < deadline;) {
      backoff.Pause();
    }
  }

  void AwaitDepartures() override {
    for (Backoff backoff(Backoff::Style::kSleep); !departures_.empty(); backoff.Pause()) {
      departures_.remove_if(std::mem_fn(&DetachableThread::done));
    }
  }

 private:
  template <class Visit>
  static void ForEachView(const CallData& call, const Visit& visit) {
    visit(call.output);
    if (call.input.data() != call.output.data()) visit(call.input);
  }

  bool Succeeded(uint64_t number) {
    return tracker_.Poll() >= number && tracker_.verified() >= number;
  }

  // Kernels of different communicators deadlock if ranks' GPUs start them in different orders, so
  // each call waits for the one before. No dependency may cross a capture's edge.
  // Returns the id of the stream that the latest eager call will then be on.
  uint64_t OrderAfterLastCall(Stream stream, uint64_t capture) {
    if (capture != 0) {
      if (capture == last_capture_) last_captured_call_.Precede(stream);
      return last_stream_;
    }
    // A handle will not do: it may be a new stream's, or stand for each thread's own.
    unsigned long long id = 0;
    gpu::Check(cudaStreamGetId(stream.handle(), &id), "cudaStreamGetId");
    if (id != last_stream_) tracker_.Order(tracker_.last_eager(), stream);
    return id;
  }

  void NoteCapturedCall(NcclGroup& group, uint64_t number, Stream stream, uint64_t capture) {
    group.captured = true;
    group.captured_call.Record(stream);
    last_captured_call_.Record(stream);
    last_capture_ = capture;
    last_captured_ = number;
  }

  uint64_t Begin(GroupState& state, std::span<const CallData> calls, bool captured) {
    const std::optional<uint64_t> number = tracker_.Begin(state, calls, captured);
    if (!number) ThrowFailure();
    return *number;
  }

  // Once a call has begun, the peers count on it, so any error fails it for them too.
  template <class Step>
  void LaunchOrFail(GroupState& state, const Step& step) {
    try {
      step();
    } catch (const Error& error) {
      FailLaunch(state, error);
      ThrowFailure();
    }
  }

  // NCCL may have tripped over a mismatch or a lost peer, which explain more than its own error.
  void FailLaunch(GroupState& state, const Error& error) {
    HurryChecks();
    tracker_.Fail(BestCause(state.watch(), error));
  }

  void ThrowNcclErrors() {
    const std::unique_lock lock(issue_mutex_, std::try_to_lock);
    if (!lock) return;
    for (const std::shared_ptr<NcclComm>& comm : comms_) comm->ThrowIfAsyncError();
  }

  // Aborting releases the streams over garbage, so it waits until the program is being told.
  [[noreturn]] void ThrowFailure() {
    if (!stopped_) {
      health_.NoteDelivery();
      StartAbort();
    }
    tracker_.failure()->Throw();
  }

  void StartAbort() {
    std::call_once(abort_once_, [&] {
      aborting_ = true;
      abort_.emplace([self = shared_from_this()] {
        const Deadline watchdog(kForever, kAbortLimit, [] { return "NCCL's abort is stuck"; });
        // It may also release the peers' kernels, so they must have heard of the failure by then.
        std::this_thread::sleep_for(kNewsTakes);
        const std::lock_guard lock(self->issue_mutex_);  // No thread may be inside NCCL.
        NcclComm::AbortAll(std::exchange(self->comms_, {}));
      });
    });
  }

  Health& health_;  // Only until Stop().
  std::atomic<bool> stopped_ = false;

  // NCCL allows no parallel launches on one device. A caller that waits under it polls for errors.
  std::recursive_mutex issue_mutex_;
  std::vector<std::shared_ptr<NcclComm>> comms_;
  gpu::Event handover_;
  uint64_t last_stream_ = 0;
  gpu::Event last_captured_call_;
  uint64_t last_capture_ = 0;
  std::atomic<uint64_t> last_captured_ = 0;

  std::list<DetachableThread> departures_;
  std::list<DetachableThread> departures_of_captured_;
  std::once_flag abort_once_;
  std::atomic<bool> aborting_ = false;
  std::optional<DetachableThread> abort_;
  CallTracker tracker_;
};

}  // namespace

std::shared_ptr<GpuBackend> GpuBackend::Create(Health& health, bool check_in_background) {
  gpu::Bind();
  auto backend = std::make_shared<NcclBackend>(health, check_in_background);
  gpu::SetStreamVerifier(backend);
  return backend;
}

}  // namespace rankwise::internal
