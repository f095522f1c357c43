#pragma once

#include <concepts>

#include "rankwise/api.h"

struct CUstream_st;  // What a cudaStream_t points to.

namespace rankwise {

// A borrowed CUDA stream, by default CUDA's default stream. Work on the CPU ignores it.
class Stream {
 public:
  Stream() = default;
  Stream(std::same_as<CUstream_st*> auto handle) : handle_(handle) {}  // Never a literal 0.

  CUstream_st* handle() const { return handle_; }
  bool operator==(const Stream&) const = default;

 private:
  CUstream_st* handle_ = nullptr;
};

// Blocks until `stream` is idle and the collectives that it ran are verified. Unlike
// cudaStreamSynchronize, it throws when one of them fails. With no GPU in use, it does nothing.
RANKWISE_API void Synchronize(Stream stream = {});

}  // namespace rankwise
