#pragma once

#include <thread>

#include "tests/simulated_gpu/devices.h"

// Streams, and the captures that turn their work into graphs.
namespace simulated_gpu {

struct Allocation;
struct Stream;

struct Graph {
  static constexpr std::string_view kName = "graph";
  struct Node {
    Work work;
    std::set<size_t> inputs;  // Earlier nodes.
    bool captured = true;     // Otherwise the program added it, and need not join it.
  };
  std::vector<Node> nodes;
  std::vector<std::shared_ptr<void>> user_objects;
  std::vector<std::shared_ptr<Allocation>> allocations;
};

struct Capture {
  uint64_t id = 0;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  std::thread::id thread;
  std::shared_ptr<Graph> graph;
  cudaGraph_t handle = nullptr;
  std::vector<std::shared_ptr<Stream>> streams;  // The origin first. Empty once it has ended.
  bool invalidated = false;

  [[noreturn]] void Invalidate(cudaError_t error) {
    invalidated = true;
    throw error;
  }
};

struct Stream {
  static constexpr std::string_view kName = "stream";
  enum class Kind { kLegacy, kBlocking, kNonBlocking };

  int device = 0;
  Kind kind = Kind::kNonBlocking;
  int priority = 0;
  OpPtr last = nullptr;
  std::shared_ptr<Capture> capture = nullptr;
  std::set<size_t> last_nodes = {};                // What stands for `last` during a capture.
  std::vector<cudaGraphNode_t> listed_nodes = {};  // What cudaStreamGetCaptureInfo last returned.
  uint64_t id = 0;                                 // Given when first asked for.
};
using StreamPtr = std::shared_ptr<Stream>;

// Resolves the default streams too.
StreamPtr FindStream(cudaStream_t handle);
// Runs `work` in the stream's order, or captures it and returns null.
OpPtr Enqueue(Stream& stream, Work work);
void AwaitStream(Stream& stream);
void RecordEvent(cudaEvent_t event, Stream& stream);
// A node that records the event at each launch of its graph.
Work RecordingOf(cudaEvent_t event);

// The rules of capture, in graphs.cc. The first two throw and ruin the captures concerned.
void RefuseUnsafeCallDuringCapture();
void RefuseDuringCapture(int device, bool blocking_streams_only, cudaError_t error);

}  // namespace simulated_gpu
