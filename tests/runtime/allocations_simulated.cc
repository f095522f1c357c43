#include "tests/runtime/gpu_support.h"
#include "tests/simulated_gpu/simulated_gpu.h"

void rankwise::ExpectAllocations(int count) {
  EXPECT_EQ(simulated_gpu::CurrentUsage().allocations, count);
}
