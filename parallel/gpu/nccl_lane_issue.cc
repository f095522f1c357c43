// How a lane's calls get onto a stream: in order, checked, and with their results held back.

#include <list>

#include "parallel/gpu/nccl_backend.h"
#include "parallel/gpu/nccl_calls.h"
#include "parallel/gpu/nccl_lane.h"
#include "parallel/health/call_error.h"
#include "runtime/cuda/device_storage.h"
#include "runtime/observe/recording.h"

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

// Once a call has begun, the peers count on it, so any error fails it for them too.
template <class Step>
void NcclLane::LaunchOrFail(const CallData& call, const Step& step) {
  try {
    step();
  } catch (const Error& error) {
    if (backend_->failure().has_happened()) ThrowFailure();
    // NCCL may have tripped over a mismatch or a lost peer, which explain more than its own error.
    const CallError cause(status(), call.signature, error);
    backend_->HurryChecks();
    PollUntil(status().health(), &status(), kNoDemand, [&] { return cause.FailGroup(); });
    backend_->failure().Set(shared_status());
    ThrowFailure();
  }
}

uint64_t NcclLane::Enqueue(const Request& request) {
  const Use use(*this);
  const std::span<CallData> calls = request.calls;
  gpu::Bind();
  ForEachView(calls, gpu::RequireOnDevice);
  const Place caller = Place::Of(request.stream);
  const bool captured = caller.capture != 0;
  for (CallData& call : calls) call.signature.captured = captured ? 1 : 0;

  const Lock lock(backend_->issue_mutex());
  backend_->ThrowIfFailed();
  if (comm_) comm_->NoteRegisteredMemory(calls);
  Place place = caller;
  if (request.on_own_stream) {
    place = {resources_->stream, caller.capture, captured ? 0 : resources_->stream_id};
    resources_->handover.Record(caller.stream);
    resources_->handover.Precede(place.stream);
  }
  FollowEarlierCalls(place);
  FollowUsersOfBuffers(calls, place);
  ForEachView(calls, [&](const ConstTensorView& view) { gpu::BeginUse(view, place.stream); });

  uint64_t number = 0;
  {  // What these two enqueue as they end is part of the call, so it comes before the events.
    const Observation::Scope observed(request.observation, place.stream);
    const bool in_pair = role_ != Role::kMember;
    const int rank = in_pair ? static_cast<int>(role_ == Role::kReceiver) : status().rank();
    const NcclCalls launch(calls, comm_.get(), rank, in_pair ? 2 : status().members().size(),
                           place.stream);
    const Blocking blocking = comm_ ? connections_.Examine(calls) : Blocking();
    number = Begin(calls, caller, !request.on_own_stream, /*has_event=*/!captured, blocking);
    if (blocking.here || !comm_) AwaitCheck(number);
    if (captured && last_capture_.exchange(caller.capture) != caller.capture) calls_in_step_ = 0;
    if (captured && Recording::Capturing() != nullptr) ++calls_in_step_;
    backend_->buffers().Note(calls, *this, number, caller.capture);
    const bool needs_hold = comm_ && ReceivesData(calls, status().rank());
    if (in_pair) {  // The tracker's copy names the peer as the group does, but NCCL knows only two.
      for (CallData& call : calls) call.signature.root = 1 - rank;
    }
    LaunchOrFail(calls.front(), [&] {
      launch.Launch();
      if (needs_hold) Hold(number, place);
      if (request.join != nullptr && request.observation != nullptr) (*request.join)(place.stream);
    });
  }
  LaunchOrFail(calls.front(), [&] {
    ForEachView(calls, [&](const ConstTensorView& view) { gpu::EndUse(view, place.stream); });
    End(place);
  });
  return captured ? number | kCapturedBit : number;
}

void NcclLane::Replay(NcclBackend& backend, std::span<const LaneCalls> captured, Stream stream,
                      const std::function<void()>& launch) {
  const auto lane_of = [](const LaneCalls& part) {
    return static_cast<NcclLane*>(part.lane.get());
  };
  std::map<NcclLane*, const LaneCalls*> last_parts;
  for (const LaneCalls& part : captured) last_parts[lane_of(part)] = &part;
  std::list<Use> uses;
  for (const auto& [lane, last] : last_parts) {
    uses.emplace_back(*lane);
    if (lane->status().failed()) lane->status().ThrowFailure();
    lane->status().NoteCaller();
  }
  gpu::Bind();
  const Place place = Place::Of(stream);
  const Lock lock(backend.issue_mutex());
  backend.ThrowIfFailed();
  for (const auto& [lane, last] : last_parts) {
    lane->FollowEarlierCalls(place);
    if (backend.holds_streams() && lane->comm_)
      StartReplay(lane->tally_, lane->tracker_.last_number(), stream);
  }
  for (const LaneCalls& part : captured) lane_of(part)->FollowUsersOfBuffers(part.calls, place);
  // The graph may run its lanes side by side, so none of its calls counts as holding up the stream.
  // Only each lane's last call has an event, which marks the end of the whole graph.
  for (const LaneCalls& part : captured) {
    NcclLane& lane = *lane_of(part);
    const bool is_last = last_parts[&lane] == &part;
    const uint64_t number = lane.Begin(part.calls, place, /*holds_up_caller=*/false, is_last);
    lane.tracker_.NoteAwaited(number);
    if (!lane.comm_) lane.AwaitCheck(number);
    if (!is_last) lane.tracker_.End(stream);
  }
  lane_of(captured.back())->LaunchOrFail(captured.back().calls.front(), [&] {
    launch();
    for (const auto& [lane, last] : last_parts) {
      lane->End(place);
      backend.order().Follow(place.id, lane->after_);
    }
  });
  for (const LaneCalls& part : captured)
    backend.buffers().Note(part.calls, *lane_of(part), lane_of(part)->last_eager_, /*capture=*/0);
}

void NcclLane::FollowEarlierCalls(const Place& place) {
  if (!backend_->order().is_serial()) return FollowLastCall(place);
  for (const std::shared_ptr<NcclLane>& lane : backend_->lanes()) lane->FollowLastCall(place);
}

void NcclLane::FollowUsersOfBuffers(std::span<const CallData> calls, const Place& place) {
  const auto follow = [&](NcclLane& other, const BuffersInUse::User& user) {
    other.Precede(user.number, user.capture, place, &after_);
  };
  backend_->buffers().FindConflicts(calls, *this, std::cref(follow));
}

void NcclLane::FollowWriters(NcclBackend& backend, const ConstTensorView& memory, Stream stream) {
  gpu::Bind();
  const Place place = Place::Of(stream);
  const Lock lock(backend.issue_mutex());
  backend.ThrowIfFailed();
  backend.buffers().FindWriters(memory, [&](NcclLane& lane, const BuffersInUse::User& user) {
    lane.Precede(user.number, user.capture, place, nullptr);
  });
}

void NcclLane::FollowLastCall(const Place& place) {
  if (place.capture != 0) return Precede(UINT64_MAX, place.capture, place, nullptr);
  if (place.id != last_stream_id_) Precede(tracker_.last_with_event(), 0, place, nullptr);
}

// Across a capture's edge it does nothing. There the program gives the order, by when it launches.
void NcclLane::Precede(uint64_t number, uint64_t capture, const Place& place, Marks* marks) {
  if (capture != place.capture || removed_) return;
  if (capture != 0) return resources_->captured.Precede(number, capture, place.stream);
  tracker_.Order(number, place.stream, marks);
}

uint64_t NcclLane::Begin(std::span<const CallData> calls, const Place& caller, bool holds_up_caller,
                         bool has_event, const Blocking& blocking) {
  if (!tracker_.HasRoom()) {
    const uint64_t oldest = std::min(tracker_.Poll(), tracker_.verified()) + 1;
    tracker_.NoteAwaited(oldest);
    PollUntil(status().health(), &status(), kNoDemand, [&] {
      backend_->LookForErrors();  // The poller cannot, while this thread holds the issue lock.
      tracker_.HelpCheck(std::min(oldest, tracker_.last_number()));
      return tracker_.HasRoom() || backend_->failure().has_happened();
    });
  }
  backend_->ThrowIfFailed();
  const uint64_t number = tracker_.last_number() + 1;
  if (caller.capture != 0) {
    // Nothing runs yet, so nothing is waited for.
    tracker_.Begin(calls, {}, {}, has_event, blocking);
    return number;
  }
  const bool launches = comm_ && std::ranges::any_of(calls, [](const CallData& call) {
                          return call.input.size() > 0 || call.output.size() > 0;
                        });
  backend_->order().Place({.mark = {&tally_, number},
                           .stream = caller.id,
                           .holds_up_stream = holds_up_caller,
                           .launches = launches,
                           .waits_for_peers = comm_ && WaitsForPeers(calls, status().rank())},
                          after_, before_);
  // With no peer there is nothing to wait for, though work behind the call still follows the rest.
  tracker_.Begin(calls, comm_ ? before_ : Marks(), after_, has_event, blocking);
  return number;
}

void NcclLane::AwaitCheck(uint64_t number) {
  Health& health = status().health();
  tracker_.NoteAwaited(number);
  health.SetGroupThatHoldsUpGpuCalls(&status());
  if (!tracker_.HelpCheck(number)) {
    backend_->HurryChecks();
    PollUntil(health, &status(), kNoDemand, [&] { return tracker_.HelpCheck(number); });
  }
  health.SetGroupThatHoldsUpGpuCalls(nullptr);
  // If it has passed, the peers are on their way into NCCL and wait there for this rank. So it is
  // launched even if another group has failed meanwhile.
  if (tracker_.agreed() < number) ThrowFailure();
}

void NcclLane::Hold(uint64_t number, const Place& place) {
  if (!backend_->holds_streams()) return;
  if (place.capture != 0 && Recording::Capturing() != nullptr)
    return HoldReplayedStream(tally_, calls_in_step_, place.stream);
  if (place.capture != 0) {
    // A hold would stay in the program's graph for good, which is worth a short wait to avoid.
    const Clock::time_point limit = Clock::now() + std::chrono::milliseconds(2);
    tracker_.Hurry();
    for (Backoff backoff(Backoff::Style::kSleep);
         tracker_.verified() < number && Clock::now() < limit;) {
      backoff.Pause();
    }
  }
  if (tracker_.verified() < number) HoldStream(tally_, number, place.stream);
}

void NcclLane::End(const Place& place) {
  tracker_.End(place.stream);
  if (place.capture != 0)
    return resources_->captured.Record(tracker_.last_number(), place.capture, place.stream);
  last_stream_id_ = place.id;
  last_eager_.store(tracker_.last_number(), std::memory_order_release);
}

}  // namespace rankwise::internal
