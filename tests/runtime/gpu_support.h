#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <chrono>
#include <thread>

#include "rankwise/runtime/tensor.h"

namespace rankwise {

inline Tensor Small(Stream stream = {}) { return Tensor::From({1, 2}, {.stream = stream}); }
inline Tensor Zeros(Stream stream) { return Tensor::Zeros({2}, DType::kInt32, {.stream = stream}); }

inline cudaStream_t NewStream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  EXPECT_EQ(cudaStreamCreateWithFlags(&stream, flags), cudaSuccess);
  return stream;
}

// Gives work that is wrongly free to run, such as an early free, the time to do so.
inline void Linger() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

// Checks how many allocations are live. Only the simulated GPU can count them.
void ExpectAllocations(int count);

}  // namespace rankwise
