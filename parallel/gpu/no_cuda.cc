#include "context/log.h"
#include "parallel/gpu/gpu_backend.h"

namespace rankwise::internal {

// NOLINTNEXTLINE(performance-unnecessary-value-param)
std::shared_ptr<GpuBackend> GpuBackend::Create(std::shared_ptr<Health> /*health*/) {
  Throw<RuntimeError>("this Rankwise was built without CUDA");
}

}  // namespace rankwise::internal
