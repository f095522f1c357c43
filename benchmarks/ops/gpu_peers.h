#pragma once

#include <cstdint>

// What the GPU offers without Rankwise. All of it is enqueued on the default stream.
namespace rankwise::bench {

void GpuFill(void* output, int64_t bytes);
void GpuCopy(const void* input, void* output, int64_t bytes);
void ThrustShuffle(int64_t* output, int64_t n, uint64_t seed);

}  // namespace rankwise::bench
