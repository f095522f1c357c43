#pragma once

#include "rankwise/api.h"
#include "rankwise/runtime/tensor_view.h"

// What a binding to another language needs, and a C++ program does not.
namespace rankwise::bindings {

// Whether a launcher such as mpirun has started this process.
RANKWISE_API bool IsLaunched();

// Throws if this process may not touch the tensor's memory, as in a forked child.
RANKWISE_API void RequireAccess(const ConstTensorView& tensor);

// Identifies the CUDA graph capture that `stream` is in; 0 if none.
RANKWISE_API uint64_t CaptureOf(Stream stream);

// A new stream that lasts as long as the process, and does not synchronise with the default one.
RANKWISE_API Stream NewLastingStream();

// Makes later work on `second` wait for the work so far on `first`.
RANKWISE_API void OrderStreams(Stream first, Stream second);

// These two lend a tensor on the GPU to a library that works on `stream`. The first orders the
// stream after all of Rankwise's work on the tensor. The second keeps the tensor's memory from
// being reused before the stream's work so far is done.
RANKWISE_API void BeginLoan(const ConstTensorView& tensor, Stream stream);
RANKWISE_API void EndLoan(const ConstTensorView& tensor, Stream stream);

}  // namespace rankwise::bindings
