#include "tests/simulated_gpu/streams.h"

#include <unistd.h>

#include <map>

namespace simulated_gpu {
namespace {

constexpr int kGreatestPriority = -5;

struct Event {
  static constexpr std::string_view kName = "event";
  int device = 0;
  bool timed = false;
  // Its last record: an op, or nodes of a capture.
  OpPtr op = nullptr;
  std::shared_ptr<Capture> capture = nullptr;
  std::set<size_t> nodes = {};
};

auto& Streams() { return The<Handles<cudaStream_t, Stream>>(); }
auto& Events() { return The<Handles<cudaEvent_t, Event>>(); }

// A device's legacy stream waits for its blocking streams, and they wait for it.
struct Legacy {
  StreamPtr stream;
  std::map<const Stream*, OpPtr> blocking_work;
};

Legacy& LegacyOf(int device) {
  Legacy& legacy = The<std::map<int, Legacy>>()[device];
  if (!legacy.stream) legacy.stream.reset(new Stream{device, Stream::Kind::kLegacy});
  return legacy;
}

// What the host must wait for to see the stream idle.
OpPtr LastOp(Stream& stream) {
  if (stream.capture) stream.capture->Invalidate(cudaErrorStreamCaptureUnsupported);
  return stream.kind == Stream::Kind::kLegacy ? Enqueue(stream, {}) : stream.last;
}

OpPtr LastOp(const Event& event) {
  if (event.capture) event.capture->Invalidate(cudaErrorCapturedEvent);
  return event.op;
}

template <class Find, class Handle>
cudaError_t Query(std::string_view name, const Find& find, Handle handle, bool wait) {
  bool done = false;
  const cudaError_t error = CudaCall(name, [&] {
    const OpPtr op = LastOp(*find(handle));
    RefuseUnsafeCallDuringCapture();
    if (wait) Await([&] { return Done(op); });
    done = Done(op);
  });
  return error == cudaSuccess && !done ? cudaErrorNotReady : error;
}

std::shared_ptr<Event> FindEvent(cudaEvent_t handle) { return Events().Get(handle); }

cudaError_t CreateStream(std::string_view name, cudaStream_t* handle, unsigned flags,
                         int priority = 0) {
  return CudaCall(name, [&] {
    Require(flags <= cudaStreamNonBlocking, cudaErrorInvalidValue);
    const auto kind = flags == 0 ? Stream::Kind::kBlocking : Stream::Kind::kNonBlocking;
    *handle = Streams().Add(std::make_shared<Stream>(
        Stream{UseCurrentDevice(), kind, std::clamp(priority, kGreatestPriority, 0)}));
    ++The<Usage>().streams;
  });
}

cudaError_t CreateEvent(std::string_view name, cudaEvent_t* handle, unsigned flags) {
  return CudaCall(name, [&] {
    const bool timed = (flags & cudaEventDisableTiming) == 0;
    *handle = Events().Add(std::make_shared<Event>(Event{UseCurrentDevice(), timed}));
    ++The<Usage>().events;
  });
}

Work RecordingOf(const std::shared_ptr<Event>& event) {
  return {.on_submit = [event](const OpPtr& op) { *event = {event->device, event->timed, op}; }};
}

void Record(const std::shared_ptr<Event>& event, Stream& stream, bool external) {
  Require(event->device == stream.device, cudaErrorInvalidResourceHandle);
  Require(!external || stream.capture, cudaErrorIllegalState);
  if (stream.capture && !external) {
    Require(!stream.capture->invalidated, cudaErrorStreamCaptureInvalidated);
    *event = {event->device, event->timed, nullptr, stream.capture, stream.last_nodes};
    return;
  }
  if (stream.capture) {
    Enqueue(stream, RecordingOf(event));
  } else {
    *event = {event->device, event->timed, Enqueue(stream, {})};
  }
}

void Wait(const StreamPtr& stream, const std::shared_ptr<Event>& event, bool external) {
  Require(!external || stream->capture, cudaErrorIllegalState);
  if (external || !event->capture) {
    if (stream->capture && !external) {
      if (event->op) stream->capture->Invalidate(cudaErrorStreamCaptureIsolation);
      return;
    }
    Enqueue(*stream, {.on_submit = [event](const OpPtr& op) { RunAfter(op, event->op); }});
    return;
  }
  Capture& capture = *event->capture;
  Require(!capture.streams.empty(), cudaErrorInvalidValue);
  Require(!capture.invalidated, cudaErrorStreamCaptureInvalidated);
  if (stream->kind == Stream::Kind::kLegacy) capture.Invalidate(cudaErrorStreamCaptureImplicit);
  if (!stream->capture) {
    stream->capture = event->capture;
    capture.streams.push_back(stream);
  } else if (stream->capture != event->capture) {
    stream->capture->invalidated = true;
    capture.Invalidate(cudaErrorStreamCaptureMerge);
  }
  stream->last_nodes.insert(event->nodes.begin(), event->nodes.end());
}

}  // namespace

StreamPtr FindStream(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy) return LegacyOf(UseCurrentDevice()).stream;
  if (handle != cudaStreamPerThread) return Streams().Get(handle);
  const int device = UseCurrentDevice();
  StreamPtr& stream = The<std::map<std::pair<pid_t, int>, StreamPtr>>()[{gettid(), device}];
  if (!stream) stream.reset(new Stream{device, Stream::Kind::kBlocking});
  return stream;
}

OpPtr Enqueue(Stream& stream, Work work) {
  if (stream.capture) {
    Require(!stream.capture->invalidated, cudaErrorStreamCaptureInvalidated);
    std::vector<Graph::Node>& nodes = stream.capture->graph->nodes;
    nodes.push_back({std::move(work), stream.last_nodes});
    stream.last_nodes = {nodes.size() - 1};
    return nullptr;
  }
  if (stream.kind == Stream::Kind::kNonBlocking) {
    return stream.last = Submit(stream.device, std::move(work), {&stream.last, 1});
  }
  Legacy& legacy = LegacyOf(stream.device);
  std::vector<OpPtr> inputs = {stream.last};
  if (stream.kind == Stream::Kind::kLegacy) {
    RefuseDuringCapture(stream.device, true, cudaErrorStreamCaptureImplicit);
    for (const auto& [from, op] : std::exchange(legacy.blocking_work, {})) inputs.push_back(op);
  }
  if (stream.kind == Stream::Kind::kBlocking) inputs.push_back(legacy.stream->last);
  stream.last = Submit(stream.device, std::move(work), inputs);
  if (stream.kind == Stream::Kind::kBlocking) legacy.blocking_work[&stream] = stream.last;
  return stream.last;
}

void RecordEvent(cudaEvent_t event, Stream& stream) { Record(FindEvent(event), stream, false); }

Work RecordingOf(cudaEvent_t event) { return RecordingOf(FindEvent(event)); }

void AwaitStream(Stream& stream) {
  Await([op = LastOp(stream)] { return Done(op); });
}

extern "C" {

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return CreateStream(__func__, stream, 0); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return CreateStream(__func__, stream, flags);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return CreateStream(__func__, stream, flags, priority);
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return CudaCall(__func__, [&] { *priority = FindStream(stream)->priority; });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return CudaCall(__func__, [&] {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = kGreatestPriority;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return CudaCall(__func__, [&] {
    Streams().Remove(stream);
    --The<Usage>().streams;
  });
}

cudaError_t cudaStreamGetId(cudaStream_t handle, unsigned long long* id) {
  return CudaCall(__func__, [&] {
    static uint64_t last_id = 0;
    const StreamPtr stream = FindStream(handle);
    if (stream->capture) stream->capture->Invalidate(cudaErrorStreamCaptureUnsupported);
    if (stream->id == 0) stream->id = ++last_id;
    *id = stream->id;
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return Query(__func__, FindStream, stream, false);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Query(__func__, FindStream, stream, true);
}

cudaError_t cudaDeviceSynchronize() {
  return CudaCall(__func__, [] {
    RefuseDuringCapture(UseCurrentDevice(), false, cudaErrorStreamCaptureUnsupported);
    AwaitDevice(UseCurrentDevice());
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return CudaCall(__func__, [&] {
    Wait(FindStream(stream), FindEvent(event), flags == cudaEventWaitExternal);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return CudaCall(__func__,
                  [&] { Enqueue(*FindStream(stream), {.callback = [=] { function(data); }}); });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return CreateEvent(__func__, event, 0); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return CreateEvent(__func__, event, flags);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return CudaCall(__func__, [&] {
    Events().Remove(event);
    --The<Usage>().events;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return CudaCall(__func__, [&] { RecordEvent(event, *FindStream(stream)); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return CudaCall(__func__, [&] {
    Record(FindEvent(event), *FindStream(stream), flags == cudaEventRecordExternal);
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return Query(__func__, FindEvent, event, false); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return Query(__func__, FindEvent, event, true);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return CudaCall(__func__, [&] {
    const auto time = [](const Event& event) {
      Require(LastOp(event) && event.timed, cudaErrorInvalidResourceHandle);
      Require(event.op->done, cudaErrorNotReady);
      return event.op->time;
    };
    const Clock::duration elapsed = time(*FindEvent(end)) - time(*FindEvent(start));
    *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
  });
}

}  // extern "C"
}  // namespace simulated_gpu
