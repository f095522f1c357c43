#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <string_view>

#include "runtime/gpu.h"

// The process's GPU, for code that calls CUDA.
namespace rankwise::internal::gpu {

[[noreturn]] void ThrowCudaError(cudaError_t error, std::string_view action);

inline void Check(cudaError_t error, std::string_view action) {
  if (error != cudaSuccess) ThrowCudaError(error, action);
}

// The process's GPU, or -1 before Bind().
int BoundDevice();

// Bind() for our own threads, whose CUDA calls must never break a capture on another thread.
void BindHelperThread();

// Registers a kernel to be loaded when the GPU is bound. Left to its first launch, loading could
// wait behind a collective that is itself waiting.
bool PreloadKernel(const void* kernel);

// Identifies the graph capture that `stream` is in; 0 if none.
uint64_t CaptureId(Stream stream);

// Throws unless the process's GPU can reach the caller's memory behind `view`.
void RequireOnDevice(const ConstTensorView& view);

// Lets this thread make calls that a capture in progress would otherwise count as unsafe.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

class Event {
 public:
  Event();
  ~Event();
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void Record(Stream stream);
  // Later work on `stream` waits for what the last Record() marked.
  void Precede(Stream stream) const;
  bool Finished() const;

 private:
  cudaEvent_t event_ = nullptr;
};

// A stream that does not synchronise with CUDA's default stream.
class OwnedStream {
 public:
  explicit OwnedStream(bool high_priority = false);
  ~OwnedStream();
  OwnedStream(const OwnedStream&) = delete;
  OwnedStream& operator=(const OwnedStream&) = delete;

  operator Stream() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

}  // namespace rankwise::internal::gpu
