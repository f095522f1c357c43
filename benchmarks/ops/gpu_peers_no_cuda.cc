#include "gpu_peers.h"
#include "runtime/gpu.h"

// In a CPU-only build, Bind() throws the error that explains it.
namespace rankwise::bench {

using internal::gpu::Bind;

void GpuFill(void* /*output*/, int64_t /*bytes*/) { Bind(); }
void GpuCopy(const void* /*input*/, void* /*output*/, int64_t /*bytes*/) { Bind(); }
void ThrustShuffle(int64_t* /*output*/, int64_t /*n*/, uint64_t /*seed*/) { Bind(); }

}  // namespace rankwise::bench
