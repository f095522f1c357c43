#include "parallel/gpu/nccl_backend.h"

#include "parallel/gpu/nccl_calls.h"
#include "parallel/health/call_error.h"
#include "runtime/cuda/device_storage.h"
#include "runtime/running_time.h"

namespace rankwise::internal {
namespace {

template <class Visit>
void ForEachView(std::span<const CallData> calls, const Visit& visit) {
  for (const CallData& call : calls) {
    visit(call.output);
    if (call.input.data() != call.output.data()) visit(call.input);
  }
}

}  // namespace

std::shared_ptr<GpuBackend> GpuBackend::Create(std::shared_ptr<Health> health,
                                               bool check_in_background) {
  gpu::Bind();
  auto backend = std::make_shared<NcclBackend>(std::move(health), check_in_background);
  gpu::SetStreamVerifier(backend);
  return backend;
}

NcclBackend::NcclBackend(std::shared_ptr<Health> health, bool check_in_background)
    : health_(std::move(health)),
      tracker_(*health_, check_in_background),
      poller_(std::make_unique<HelperThread>("rankwise-gpu",
                                             [this](HelperThread& thread) { Poll(thread); })) {}

GpuBackend::GroupId NcclBackend::NewGroupId() {
  gpu::Bind();
  ncclUniqueId id;
  CheckNccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
  return std::bit_cast<GroupId>(id);
}

std::shared_ptr<GpuLane> NcclBackend::Join(const GroupId& id, std::shared_ptr<CallLane> checks) {
  gpu::Bind();
  const GroupStatus& group = checks->status();
  std::shared_ptr<NcclComm> comm;
  if (const int size = group.members().size(); size > 1) {
    comm = std::make_shared<NcclComm>(std::bit_cast<ncclUniqueId>(id), group.rank(), size);
    const Lock lock(issue_mutex_);
    comms_.push_back(comm);
  }
  return std::make_shared<NcclLane>(shared_from_this(), std::move(checks), std::move(comm));
}

// Destroying waits for the other members, so each communicator gets a thread, and ranks may choose
// different orders.
void NcclBackend::Destroy(const NcclLane::Resources& lane) {
  // At the job's end, a graph that is still alive would keep the thread for ever.
  if (!lane.comm || aborting_ || (stopped_ && lane.captured)) return;
  const Lock lock(issue_mutex_);
  if (std::erase(comms_, lane.comm) == 0) return;
  std::list<DetachableThread>& threads = lane.captured ? destroying_captured_ : destroying_;
  threads.remove_if(std::mem_fn(&DetachableThread::done));
  threads.emplace_back([comm = lane.comm] { comm->Destroy(); });
}

void NcclBackend::AwaitDestroyed() {
  for (Backoff backoff(Backoff::Style::kSleep);; backoff.Pause()) {
    const Lock lock(issue_mutex_);
    destroying_.remove_if(std::mem_fn(&DetachableThread::done));
    if (destroying_.empty()) return;
  }
}

// Once a call has begun, the peers count on it, so any error fails it for them too.
template <class Step>
void NcclBackend::LaunchOrFail(const NcclLane::Use& lane, const CallData& call, const Step& step) {
  try {
    step();
  } catch (const Error& error) {
    // NCCL may have tripped over a mismatch or a lost peer, which explain more than its own error.
    GroupStatus& group = lane.checks()->status();
    const CallError cause(group, call.signature, error);
    HurryChecks();
    PollUntil(*health_, &group, kNoDemand, [&] { return cause.FailGroup(); });
    tracker_.Fail(lane.checks()->shared_status());
    ThrowFailure();
  }
}

uint64_t NcclBackend::Enqueue(const NcclLane::Use& lane, std::span<CallData> calls, Stream stream,
                              bool on_own_stream, Observation* observation) {
  NcclLane::Resources& resources = lane.resources();
  const GroupStatus& group = lane.checks()->status();
  gpu::Bind();
  ForEachView(calls, gpu::RequireOnDevice);
  const uint64_t capture = gpu::CaptureId(stream);
  for (CallData& call : calls) call.signature.captured = capture != 0 ? 1 : 0;

  const Lock lock(issue_mutex_);
  ThrowIfFailed();
  if (on_own_stream) {
    handover_.Record(stream);
    stream = resources.stream;
    handover_.Precede(stream);
  }
  const uint64_t stream_id = OrderAfterLastCall(stream, capture);
  ForEachView(calls, [&](const ConstTensorView& view) { gpu::BeginUse(view, stream); });

  uint64_t number = 0;
  {  // What these two enqueue as they end is part of the call, so it comes before the events.
    const Observation::Scope observed(observation, stream);
    const NcclCalls launch(calls, resources.comm.get(), group.rank(), group.members().size(),
                           stream);
    number = Begin(lane, calls, capture != 0);
    if (resources.MayConnect(calls) && !tracker_.AwaitCheck(number)) ThrowFailure();
    LaunchOrFail(lane, calls.front(), [&] { launch.Launch(); });
  }
  LaunchOrFail(lane, calls.front(), [&]() RW_REQUIRES(issue_mutex_) {
    ForEachView(calls, [&](const ConstTensorView& view) { gpu::EndUse(view, stream); });
    if (capture != 0) {
      resources.captured = true;
      resources.last_captured_call.Record(stream);
      last_captured_call_.Record(stream);
      last_capture_ = capture;
      last_captured_ = number;
    }
    tracker_.End(stream);
  });
  last_stream_ = stream_id;
  if (capture == 0) lane.NoteIssued(number);
  return number;
}

void NcclBackend::Replay(std::span<const CapturedCalls> captured, Stream stream,
                         const std::function<void()>& launch) {
  std::list<NcclLane::Use> lanes;
  for (const auto& [lane, calls] : captured) {
    lanes.emplace_back(static_cast<NcclLane&>(*lane));
    if (lane->status().failed()) lane->status().ThrowFailure();
    lane->status().NoteCaller();
  }
  gpu::Bind();
  const Lock lock(issue_mutex_);
  ThrowIfFailed();
  const uint64_t stream_id = OrderAfterLastCall(stream, /*capture=*/0);
  // Only the last call has an event, which marks the end of the whole graph.
  auto lane = lanes.begin();
  for (const CapturedCalls& earlier : captured.first(captured.size() - 1)) {
    Begin(*lane++, earlier.calls, /*captured=*/true);
    tracker_.End(stream);
  }
  const uint64_t number = Begin(*lane, captured.back().calls, /*captured=*/false);
  LaunchOrFail(*lane, captured.back().calls.front(), [&] {
    launch();
    tracker_.End(stream);
  });
  last_stream_ = stream_id;
  for (const NcclLane::Use& used : lanes) used.NoteIssued(number);
}

// Kernels of different communicators deadlock if ranks' GPUs start them in different orders, so
// each call waits for the one before. No dependency may cross a capture's edge. Returns the id of
// the stream that the latest eager call will then be on.
uint64_t NcclBackend::OrderAfterLastCall(Stream stream, uint64_t capture) {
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

uint64_t NcclBackend::Begin(const NcclLane::Use& lane, std::span<const CallData> calls,
                            bool captured) {
  // While this thread holds the issue lock, the poller cannot look for NCCL's errors.
  if (!tracker_.HasRoom())
    tracker_.AwaitRoom([this]() RW_REQUIRES(issue_mutex_) { ThrowNcclErrors(); });
  const std::optional<uint64_t> number = tracker_.Begin(lane.checks(), calls, captured);
  if (!number) ThrowFailure();
  return *number;
}

void NcclBackend::AwaitStream(const std::function<bool()>& is_idle) {
  HurryChecks();
  PollUntil(*health_, nullptr, {}, [&] {
    ThrowIfFailed();
    return is_idle();
  });
  // Only a call that has finished can have written anything. A later one may wait for a peer that
  // is waiting for this thread.
  const uint64_t needed = std::max<uint64_t>(tracker_.Poll(), last_captured_);
  PollUntil(*health_, nullptr, {}, [&] {
    ThrowIfFailed();
    return tracker_.verified() >= needed;
  });
}

void NcclBackend::ThrowNcclErrors() {
  for (const std::shared_ptr<NcclComm>& comm : comms_) comm->ThrowIfAsyncError();
}

void NcclBackend::ServeCallbacks(const std::shared_ptr<NcclLane>& lane) {
  HurryChecks();
  const Lock lock(poller_mutex_);
  if (!poller_) return;
  lanes_with_callbacks_.insert(lane);
  poller_->Wake();
}

void NcclBackend::Poll(HelperThread& thread) {
  constexpr Clock::duration kTick = std::chrono::milliseconds(100);
  constexpr Clock::duration kTickForCallbacks = std::chrono::microseconds(200);
  Clock::time_point next_look = Clock::now() + kTick;
  for (bool has_callbacks = false; thread.Sleep(has_callbacks ? kTickForCallbacks : kTick);) {
    if (Clock::now() >= next_look) {
      next_look = Clock::now() + kTick;
      tracker_.LookForErrors([this] {
        if (!issue_mutex_.try_lock()) return;
        const Lock lock(issue_mutex_, std::adopt_lock);
        ThrowNcclErrors();
      });
      tracker_.ShowOldest();
      // The program may have got the error from a call on the CPU.
      if (const GroupStatus* group = tracker_.failed_group(); group && group->incident().told)
        StartAbort();
    }
    const Lock lock(poller_mutex_);
    std::erase_if(lanes_with_callbacks_,
                  [](const auto& lane) { return !lane->SubmitCallbacksInOrder(); });
    has_callbacks = !lanes_with_callbacks_.empty();
  }
}

// Aborting releases the streams over garbage, so it waits until the program is being told.
void NcclBackend::ThrowFailure() {
  if (!stopped_) StartAbort();
  tracker_.failed_group()->ThrowFailure();
}

void NcclBackend::StartAbort() {
  std::call_once(abort_once_, [&] {
    aborting_ = true;
    abort_.emplace([self = shared_from_this()] {
      const auto stall = self->health_->record().BeginStall("NCCL's abort is stuck");
      // It may also release the peers' kernels, so they must have heard of the failure first.
      self->health_->notifier().AwaitAcknowledgements();
      const Lock lock(self->issue_mutex_);  // No thread may be inside NCCL.
      NcclComm::AbortAll(std::exchange(self->comms_, {}));
    });
  });
}

void NcclBackend::Stop(bool failed) {
  constexpr Seconds kAbortGets(2);
  gpu::SetStreamVerifier(nullptr);
  Lock lock(poller_mutex_);
  std::unique_ptr<HelperThread> poller = std::move(poller_);
  lanes_with_callbacks_.clear();
  lock.unlock();
  poller.reset();
  tracker_.Stop();
  stopped_ = true;
  if (!failed) return;
  StartAbort();
  const Seconds deadline = RunningTime() + kAbortGets;
  for (Backoff backoff(Backoff::Style::kSleep); !abort_->done() && RunningTime() < deadline;) {
    backoff.Pause();
  }
}

}  // namespace rankwise::internal
