#pragma once

#include "rankwise/runtime/cuda/device.h"

// A tensor belongs to the stream that it was allocated on. Work on any other stream is bracketed
// by these calls, so that it neither precedes the allocation nor outlasts the free.
namespace rankwise::internal::gpu {

void BeginUse(const ConstTensorView& view, Stream stream);
void EndUse(const ConstTensorView& view, Stream stream);

// Orders `stream` after all work on the tensor that Rankwise knows of.
void AwaitAllUses(const ConstTensorView& view, Stream stream);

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
