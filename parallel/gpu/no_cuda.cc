#include "context/log.h"
#include "parallel/gpu/gpu_backend.h"

namespace rankwise::internal {

std::shared_ptr<GpuBackend> GpuBackend::Create(Health& /*health*/, bool /*check_in_background*/) {
  Throw<RuntimeError>("this Rankwise was built without CUDA");
}

}  // namespace rankwise::internal
