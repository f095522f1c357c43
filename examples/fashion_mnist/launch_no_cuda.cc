#include <stdexcept>

#include "kernels.h"

namespace fashion_mnist {

void LaunchOnGpu(const Kernel& /*kernel*/, int64_t /*threads*/, rw::Stream /*stream*/) {
  throw std::runtime_error("the example was built without CUDA");
}

}  // namespace fashion_mnist
