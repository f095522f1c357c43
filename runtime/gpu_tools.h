#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "rankwise/runtime/tensor_view.h"
#include "runtime/backoff.h"

// What steps, the timeline, the dump and the bindings need of the GPU, without CUDA's headers.
// Implemented in cuda/ or no_cuda.cc.
namespace rankwise::internal::gpu {

// Identifies the capture that `stream` is in; 0 if none.
uint64_t CaptureOf(Stream stream);

// The stream that a tensor on the GPU was allocated on, and the capture that this was in.
struct Origin {
  Stream stream;
  uint64_t capture;
};
Origin OriginOf(const ConstTensorView& tensor);

// A tensor belongs to the stream that it was allocated on. Work on any other stream is bracketed
// by these calls, so that it neither precedes the allocation nor outlasts the free.
void BeginUse(const ConstTensorView& view, Stream stream);
void EndUse(const ConstTensorView& view, Stream stream);

// Orders `stream` after all work on the tensor that Rankwise knows of.
void AwaitAllUses(const ConstTensorView& view, Stream stream);

// Later work on `second` waits for the work so far on `first`, unless a capture's edge lies
// between.
void Order(Stream first, Stream second);

// A blocking stream is in step with CUDA's default stream.
Stream NewLastingStream(bool blocking);

// Both last as long as the process. The first is in step with CUDA's default stream, and unlike
// that can be captured. The second never waits for the program's work.
Stream CapturableStream();
Stream SideStream();

// Copies to the host what is known to be complete, without a say for the collectives.
void ReadFinished(const ConstTensorView& from, void* to);

class Graph {
 public:
  // Captures what `body` enqueues on `stream`, and runs none of it.
  static std::unique_ptr<Graph> Capture(Stream stream, const std::function<void()>& body);
  virtual ~Graph() = default;
  virtual void Launch(Stream stream) const = 0;
};

// A point in a stream's work. Asking about it never breaks a capture.
class Moment {
 public:
  static std::unique_ptr<Moment> Record(Stream stream);
  virtual ~Moment() = default;
  virtual bool Reached() const = 0;
  // When the GPU reached it, by the host's clock. One thread at a time may ask.
  virtual Clock::time_point Time() const = 0;
};

// NVTX ranges, which cost next to nothing unless a tool such as Nsight listens.
void PushRange(const std::string& name);
void PopRange();

}  // namespace rankwise::internal::gpu
