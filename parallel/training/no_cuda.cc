#include "parallel/training/kernels.h"
#include "runtime/gpu.h"

// In a CPU-only build, Bind() throws the error that explains it.
namespace rankwise::internal::gpu {

void WriteChecksums(const Checksum& /*checksum*/, const ConstTensorView& /*tensor*/,
                    const TensorView& /*partials*/, Stream /*stream*/) {
  Bind();
}
void RequireReachable(const ConstTensorView& /*view*/) { Bind(); }
void CopySegments(Direction /*direction*/, std::span<const TensorView> /*gradients*/,
                  const ConstTensorView& /*table*/, const TensorView& /*bucket*/,
                  Stream /*stream*/) {
  Bind();
}

}  // namespace rankwise::internal::gpu
