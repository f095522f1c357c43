// Stream capture, graphs and user objects.

#include "tests/simulated_gpu/memory.h"
#include "tests/simulated_gpu/streams.h"

namespace simulated_gpu {
namespace {

struct Executable {
  static constexpr std::string_view kName = "graph executable";
  std::shared_ptr<const Graph> graph;
  bool frees_on_launch = false;
  OpPtr last_launch = nullptr;
};

struct UserObject {
  static constexpr std::string_view kName = "user object";
  std::function<void()> destroy;
  unsigned callers_references = 0;
  ~UserObject() { StartCallback(destroy); }
};

auto& Graphs() { return The<Handles<cudaGraph_t, Graph>>(); }
auto& Executables() { return The<Handles<cudaGraphExec_t, Executable>>(); }
auto& UserObjects() { return The<Handles<cudaUserObject_t, UserObject>>(); }
auto& Captures() { return The<std::set<std::shared_ptr<Capture>>>(); }

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

bool Involves(const Capture& capture, int device, bool blocking_streams_only) {
  return std::ranges::any_of(capture.streams, [&](const StreamPtr& stream) {
    return stream->device == device &&
           (!blocking_streams_only || stream->kind == Stream::Kind::kBlocking);
  });
}

// Whether every captured node comes before the end of the stream that the capture began on.
bool Joined(const Capture& capture) {
  const std::vector<Graph::Node>& nodes = capture.graph->nodes;
  std::set<size_t> reached = capture.streams.front()->last_nodes;
  for (size_t i = nodes.size(); i-- > 0;) {
    if (reached.contains(i)) {
      reached.insert(nodes[i].inputs.begin(), nodes[i].inputs.end());
    } else if (nodes[i].captured) {
      return false;
    }
  }
  return true;
}

void EndCapture(const StreamPtr& origin, cudaGraph_t* graph) {
  *graph = nullptr;
  const std::shared_ptr<Capture> capture = origin->capture;
  Require(capture != nullptr, cudaErrorIllegalState);
  if (capture->streams.front() != origin) capture->Invalidate(cudaErrorStreamCaptureUnmatched);
  Require(capture->mode == cudaStreamCaptureModeRelaxed ||
              capture->thread == std::this_thread::get_id(),
          cudaErrorStreamCaptureWrongThread);
  const bool joined = Joined(*capture);
  for (const StreamPtr& stream : std::exchange(capture->streams, {})) {
    stream->capture = nullptr;
    stream->last_nodes.clear();
  }
  capture->graph = nullptr;  // Events still point to the capture.
  Captures().erase(capture);
  if (capture->invalidated || !joined) {
    Graphs().Remove(capture->handle);
    throw capture->invalidated ? cudaErrorStreamCaptureInvalidated : cudaErrorStreamCaptureUnjoined;
  }
  *graph = capture->handle;
  ++The<Usage>().graphs;
}

cudaGraphNode_t NodeHandle(size_t index) { return reinterpret_cast<cudaGraphNode_t>(index + 1); }
size_t NodeIndex(cudaGraphNode_t handle) { return reinterpret_cast<size_t>(handle) - 1; }

cudaError_t GetCaptureInfo(std::string_view name, cudaStream_t handle,
                           cudaStreamCaptureStatus* status, unsigned long long* id,
                           cudaGraph_t* graph, const cudaGraphNode_t** nodes = nullptr,
                           size_t* node_count = nullptr) {
  return CudaCall(name, [&] {
    const StreamPtr stream = FindStream(handle);
    for (const std::shared_ptr<Capture>& capture : Captures()) {
      Require(stream->kind != Stream::Kind::kLegacy || !Involves(*capture, stream->device, true),
              cudaErrorStreamCaptureImplicit);
    }
    if (!stream->capture) {
      *status = cudaStreamCaptureStatusNone;
    } else if (stream->capture->invalidated) {
      *status = cudaStreamCaptureStatusInvalidated;
    } else {
      *status = cudaStreamCaptureStatusActive;
      if (id != nullptr) *id = stream->capture->id;
      if (graph != nullptr) *graph = stream->capture->handle;
      if (node_count != nullptr) *node_count = stream->last_nodes.size();
      if (nodes == nullptr) return;
      stream->listed_nodes.resize(stream->last_nodes.size());
      std::ranges::transform(stream->last_nodes, stream->listed_nodes.begin(), NodeHandle);
      *nodes = stream->listed_nodes.data();
    }
  });
}

cudaError_t Instantiate(std::string_view name, cudaGraphExec_t* executable, cudaGraph_t graph,
                        uint64_t flags) {
  return CudaCall(name, [&] {
    *executable = Executables().Add(std::make_shared<Executable>(
        Executable{std::make_shared<Graph>(*Graphs().Get(graph)),
                   (flags & cudaGraphInstantiateFlagAutoFreeOnLaunch) != 0}));
    ++The<Usage>().graphs;
  });
}

void Launch(Executable& executable, Stream& stream) {
  if (stream.capture) stream.capture->Invalidate(cudaErrorStreamCaptureUnsupported);
  for (const std::shared_ptr<Allocation>& allocation : executable.graph->allocations) {
    Require(!allocation->owned || executable.frees_on_launch, cudaErrorInvalidValue);
  }
  std::vector<OpPtr> ops;
  const OpPtr start = Enqueue(stream, {});
  for (const Graph::Node& node : executable.graph->nodes) {
    std::vector<OpPtr> inputs = {start, executable.last_launch};
    for (const size_t input : node.inputs) inputs.push_back(ops[input]);
    ops.push_back(Submit(stream.device, node.work, inputs));
  }
  // The copy of `graph` keeps its user objects until the launch has finished.
  const auto join = [ops, graph = executable.graph](const OpPtr& end) {
    for (const OpPtr& op : ops) RunAfter(end, op);
  };
  executable.last_launch = Enqueue(stream, {.on_submit = join});
}

void Release(cudaUserObject_t handle, unsigned count) {
  unsigned& references = UserObjects().Get(handle)->callers_references;
  if (count > references) Die("a user object is released more often than it was retained");
  references -= count;
  if (references == 0) UserObjects().Remove(handle);
}

}  // namespace

void RefuseUnsafeCallDuringCapture() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return;
  for (const std::shared_ptr<Capture>& capture : Captures()) {
    if (capture->thread == std::this_thread::get_id()
            ? capture->mode != cudaStreamCaptureModeRelaxed
            : capture->mode == cudaStreamCaptureModeGlobal && thread_mode == capture->mode) {
      capture->Invalidate(cudaErrorStreamCaptureUnsupported);
    }
  }
}

void RefuseDuringCapture(int device, bool blocking_streams_only, cudaError_t error) {
  for (const std::shared_ptr<Capture>& capture : Captures()) {
    if (Involves(*capture, device, blocking_streams_only)) capture->Invalidate(error);
  }
}

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return CudaCall(__func__, [&] { std::swap(*mode, thread_mode); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return CudaCall(__func__, [&] {
    static uint64_t captures = 0;
    const StreamPtr stream = FindStream(handle);
    Require(stream->kind != Stream::Kind::kLegacy, cudaErrorStreamCaptureUnsupported);
    Require(!stream->capture, cudaErrorIllegalState);
    const auto graph = std::make_shared<Graph>();
    stream->capture = std::make_shared<Capture>(Capture{
        ++captures, mode, std::this_thread::get_id(), graph, Graphs().Add(graph), {stream}});
    Captures().insert(stream->capture);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return CudaCall(__func__, [&] { EndCapture(FindStream(stream), graph); });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return GetCaptureInfo(__func__, stream, status, nullptr, nullptr);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** nodes,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData** edges,
#endif
                                     size_t* node_count) {
#if CUDART_VERSION >= 13000
  if (edges != nullptr) *edges = nullptr;
#endif
  return GetCaptureInfo(__func__, stream, status, id, graph, nodes, node_count);
}

// The real NCCL edits the graph that is being captured, with these three calls.
#if CUDART_VERSION >= 13000
cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t handle, cudaGraphNode_t* nodes,
                                                const cudaGraphEdgeData* /*edges*/, size_t count,
                                                unsigned flags) {
  return CudaCall(__func__, [&] {
    const StreamPtr stream = FindStream(handle);
    Require(stream->capture != nullptr, cudaErrorIllegalState);
    if (flags == cudaStreamSetCaptureDependencies) stream->last_nodes.clear();
    for (cudaGraphNode_t node : std::span(nodes, count)) stream->last_nodes.insert(NodeIndex(node));
  });
}

cudaError_t cudaGraphAddEventRecordNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                        const cudaGraphNode_t* inputs, size_t count,
                                        cudaEvent_t event) {
  return CudaCall(__func__, [&] {
    std::vector<Graph::Node>& nodes = Graphs().Get(graph)->nodes;
    *node = NodeHandle(nodes.size());
    nodes.push_back({.work = RecordingOf(event), .inputs = {}, .captured = false});
    for (cudaGraphNode_t input : std::span(inputs, count))
      nodes.back().inputs.insert(NodeIndex(input));
  });
}

cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t* from,
                                     const cudaGraphNode_t* to, const cudaGraphEdgeData* /*edges*/,
                                     size_t count) {
  return CudaCall(__func__, [&] {
    for (size_t i = 0; i < count; ++i) {
      if (NodeIndex(from[i]) >= NodeIndex(to[i]))
        Die("an edge to an earlier node is not simulated");
      Graphs().Get(graph)->nodes.at(NodeIndex(to[i])).inputs.insert(NodeIndex(from[i]));
    }
  });
}
#endif

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return CudaCall(__func__, [&] {
    const size_t size = Graphs().Get(graph)->nodes.size();
    *count = nodes == nullptr ? size : std::min(*count, size);
    for (size_t i = 0; nodes != nullptr && i < *count; ++i) nodes[i] = NodeHandle(i);
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long flags) {
  return Instantiate(__func__, executable, graph, flags);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return Instantiate(__func__, executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return CudaCall(__func__, [&] { Launch(*Executables().Get(executable), *FindStream(stream)); });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return CudaCall(__func__, [&] {
    Graphs().Remove(graph);
    --The<Usage>().graphs;
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return CudaCall(__func__, [&] {
    Executables().Remove(executable);
    --The<Usage>().graphs;
  });
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* handle, void* data, cudaHostFn_t destroy,
                                 unsigned references, unsigned flags) {
  return CudaCall(__func__, [&] {
    Require(references > 0 && flags == cudaUserObjectNoDestructorSync, cudaErrorInvalidValue);
    const auto object = std::make_shared<UserObject>();
    object->destroy = [=] { destroy(data); };
    object->callers_references = references;
    *handle = UserObjects().Add(object);
  });
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned count) {
  return CudaCall(__func__, [&] { Release(object, count); });
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count,
                                      unsigned flags) {
  return CudaCall(__func__, [&] {
    Require(count > 0, cudaErrorInvalidValue);
    Graphs().Get(graph)->user_objects.push_back(UserObjects().Get(object));
    if (flags == cudaGraphUserObjectMove) Release(object, count);
  });
}

}  // extern "C"
}  // namespace simulated_gpu
