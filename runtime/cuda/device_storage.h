#pragma once

#include "runtime/cuda/device.h"
#include "runtime/gpu_tools.h"

namespace rankwise::internal::gpu {

// Storage for memory of another allocator. `release` gets a stream that follows all of its uses,
// and is in no capture.
std::shared_ptr<Storage> Adopt(void* data, int64_t bytes, Stream stream,
                               std::function<void(Stream)> release);

// Frees the memory of `stream`'s tensors that were destroyed during a capture, if that has ended.
void FreePostponed(Stream stream);

// Binds the GPU and runs `enqueue`, which puts work that touches `views` on `stream`.
template <class Enqueue, class... Views>
void Use(Stream stream, const Enqueue& enqueue, const Views&... views) {
  Bind();
  (RequireOnDevice(views), ...);
  (BeginUse(views, stream), ...);
  enqueue();
  (EndUse(views, stream), ...);
}

}  // namespace rankwise::internal::gpu
