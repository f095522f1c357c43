#include "parallel/gpu/nccl_lane.h"

#include "context/log.h"
#include "parallel/gpu/nccl_backend.h"
#include "runtime/cuda/device_storage.h"

// The life of a lane, and the questions about its calls. nccl_lane_issue.cc enqueues them.
namespace rankwise::internal {

NcclLane::Use::Use(std::atomic<int>& users, const GroupStatus& group) : users_(users) {
  ++users;
  if (!group.closed()) return;
  --users;
  group.ThrowClosed();
}

NcclLane::Place NcclLane::Place::Of(Stream stream) {
  const uint64_t capture = gpu::CaptureId(stream);
  unsigned long long id = 0;
  if (capture == 0) gpu::Check(cudaStreamGetId(stream.handle(), &id), "cudaStreamGetId");
  return {stream, capture, capture == 0 ? id + 1 : 0};
}

NcclLane::NcclLane(std::shared_ptr<NcclBackend> backend, std::shared_ptr<Lane> checks,
                   std::shared_ptr<NcclComm> comm, const GpuSettings& settings, Role role)
    : OrderedGpuLane(checks->shared_status()),
      backend_(std::move(backend)),
      checks_(std::move(checks)),
      comm_(std::move(comm)),
      role_(role),
      resources_(std::in_place, settings.high_priority),
      tally_(backend_->tallies().Take(status().id())),
      tracker_(checks_, tally_, backend_->failure(), backend_->checker_for(comm_ != nullptr)),
      connections_(status().rank(), status().members().size()) {}

void NcclLane::Run(std::span<CallData> calls, Stream stream,
                   std::unique_ptr<Observation> observation) {
  Enqueue({calls, stream, /*on_own_stream=*/false, observation.get()});
}

uint64_t NcclLane::Start(std::span<CallData> calls, Stream stream,
                         std::unique_ptr<Observation> observation) {
  return Enqueue({calls, stream, /*on_own_stream=*/true, observation.get()});
}

uint64_t NcclLane::StartPart(std::span<CallData> calls, Stream stream, Observation* observation,
                             const std::function<void(Stream)>& join) {
  return Enqueue({calls, stream, /*on_own_stream=*/true, observation, &join});
}

std::vector<LaneCalls> NcclLane::Divide(std::span<const CallData> calls) {
  return {{shared_from_this(), {calls.begin(), calls.end()}}};
}

Lane::Outcome NcclLane::Progress(uint64_t number) {
  if (IsCaptured(number)) Throw<RuntimeError>("a captured call completes only when its graph runs");
  if (tracker_.IsComplete(number)) return Outcome::kComplete;
  return backend_->failure().has_happened() ? Outcome::kFailed : Outcome::kPending;
}

// A call that has failed runs on until NCCL is aborted.
bool NcclLane::HoldsMemory(uint64_t number) {
  return !IsCaptured(number) && !backend_->stopped() && !tracker_.IsComplete(number);
}

void NcclLane::ThrowFailure() { backend_->ThrowFailure(); }

void NcclLane::Await(uint64_t number) {
  if (Progress(number) != Outcome::kPending) return;
  tracker_.NoteAwaited(number);
  PollUntil(status().health(), &status(), kNoDemand, [&] {
    tracker_.HelpCheck(number);
    return Progress(number) != Outcome::kPending;
  });
}

void NcclLane::Drain() {
  if (status().closed()) PollUntil(status().health(), nullptr, {}, [&] { return users_ == 0; });
  Await(last_eager_);
}

bool NcclLane::IsIdle() { return users_ == 0 && Progress(last_eager_) != Outcome::kPending; }

void NcclLane::Order(uint64_t number, Stream stream) {
  if (status().closed()) return Synchronize(number);
  const Use use(*this);
  backend_->ThrowIfFailed();
  gpu::Bind();
  const Place place = Place::Of(stream);
  if (IsCaptured(number)) {
    // A stream that is in no capture joins the call's. Once that has ended, there is nothing to
    // wait for, since launching the graph gives the order.
    const uint64_t capture =
        place.capture != 0 ? place.capture : gpu::CaptureId(resources_->stream);
    return resources_->captured.Precede(number & ~kCapturedBit, capture, stream);
  }
  if (place.capture != 0)
    return Synchronize(number);  // A graph cannot wait for it, so the host does.
  tracker_.NoteAwaited(number);
  thread_local Marks marks;
  marks.Clear();
  tracker_.Order(number, stream, &marks);
  backend_->order().Follow(place.id, marks);
}

void NcclLane::Expect(uint64_t /*number*/) {
  if (SubmitCallbacksInOrder()) backend_->ServeCallbacks(shared_from_this());
}

ncclComm* NcclLane::raw_comm() {
  const Use use(*this);
  return comm_ ? comm_->get() : nullptr;
}

Stream NcclLane::stream() {
  const Use use(*this);
  return resources_->stream;
}

// For what NCCL does together with the other members and cannot be interrupted in. They meet first,
// with no call in flight, since NCCL might deadlock with that.
void NcclLane::MeetAndDo(CallSite site, const std::function<void()>& action) {
  const InsideCall inside;
  Synchronize(last_eager_);
  const Lock lock(backend_->issue_mutex());
  backend_->ThrowIfFailed();
  static_cast<CallLane&>(*checks_).MeetAndDo(site, action);
}

std::shared_ptr<Storage> NcclLane::Allocate(int64_t bytes, Stream stream,
                                            std::optional<CallSite> registering) {
  const Use use(*this);
  gpu::Bind();
  if (!comm_ || gpu::CaptureId(stream) != 0) return nullptr;
  NcclMemory& memory = backend_->memory();
  if (!registering) return memory.Allocate(bytes, stream);
  MeetAndDo(*registering, [&] { memory.DeregisterUnused(*comm_); });
  const Lock lock(backend_->issue_mutex());
  backend_->ThrowIfFailed();
  return memory.AllocateRegistered(std::max<int64_t>(bytes, 1), stream, comm_);
}

std::shared_ptr<NcclComm> NcclLane::Split(int color, int key, const GpuSettings& settings,
                                          CallSite site) {
  const Use use(*this);
  gpu::Bind();
  std::shared_ptr<NcclComm> child;
  MeetAndDo(site, [&] { child = std::make_shared<NcclComm>(*comm_, color, key, settings); });
  if (color < 0) return nullptr;
  backend_->Own(child);
  return child;
}

void NcclLane::Close(std::optional<CallSite> /*site*/) {
  if (closed_.exchange(true)) return;
  Drain();
  SubmitCallbacksInOrder();
  removed_ = true;  // Its calls have ended, so later ones need not follow them.
  if (tracker_.StopChecking()) backend_->tallies().Return(tally_);
  if (!backend_->Remove(*this, /*captured=*/last_capture_ != 0)) return;
  tracker_.FreeEvents();
  resources_.reset();
}

}  // namespace rankwise::internal
