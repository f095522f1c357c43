// Copies, and the host's waits for a stream.

#include "context/log.h"
#include "context/mutex.h"
#include "runtime/backoff.h"
#include "runtime/cuda/device_storage.h"
#include "runtime/observe/dumper.h"

namespace rankwise {
namespace internal::gpu {
namespace {

Mutex verifier_mutex;

std::shared_ptr<StreamVerifier>& TheVerifier() RW_REQUIRES(verifier_mutex) {
  static auto& verifier = *new std::shared_ptr<StreamVerifier>;
  return verifier;
}

void AwaitIdle(Stream stream) {
  if (CaptureId(stream) != 0) {
    Throw<RuntimeError>("the host cannot wait for a stream while it is being captured");
  }
  FreePostponed(stream);
  const std::shared_ptr<StreamVerifier> verifier = CurrentStreamVerifier();
  // Polls, because cudaStreamSynchronize would never return from a collective that hangs.
  const auto is_idle = [&] {
    const cudaError_t status = cudaStreamQuery(stream.handle());
    if (status != cudaErrorNotReady) Check(status, "work on the GPU");
    return status == cudaSuccess;
  };
  if (verifier) return verifier->AwaitStream(is_idle);
  for (Backoff backoff(Backoff::Style::kYield); !is_idle();) backoff.Pause();
}

}  // namespace

void SetStreamVerifier(std::shared_ptr<StreamVerifier> verifier) {
  const Lock lock(verifier_mutex);
  TheVerifier().swap(verifier);
}

std::shared_ptr<StreamVerifier> CurrentStreamVerifier() {
  const Lock lock(verifier_mutex);
  return TheVerifier();
}

void Copy(const ConstTensorView& from, const TensorView& to, Stream stream) {
  const bool involves_host = from.location() != to.location();
  const auto enqueue = [&] {
    if (involves_host) {
      // A copy with pageable memory may block inside CUDA, where nothing can interrupt it.
      AwaitAllUses(from, stream);
      AwaitIdle(stream);
    }
    Check(cudaMemcpyAsync(to.data(), from.data(), from.bytes(), cudaMemcpyDefault, stream.handle()),
          "cudaMemcpyAsync");
    if (involves_host) AwaitIdle(stream);
  };
  Use(stream, enqueue, from, to);
}

void Zero(const TensorView& view, Stream stream) {
  const auto enqueue = [&] {
    Check(cudaMemsetAsync(view.data(), 0, view.bytes(), stream.handle()), "cudaMemsetAsync");
  };
  Use(stream, enqueue, view);
}

}  // namespace internal::gpu

void Synchronize(Stream stream) {
  if (internal::gpu::BoundDevice() < 0) return;
  internal::gpu::Bind();
  internal::gpu::AwaitIdle(stream);
  internal::dump::Flush();
  internal::dump::ThrowIfFailed();
}

}  // namespace rankwise
