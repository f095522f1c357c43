#include "rankwise/runtime/gpu.h"
#include "rankwise/runtime/target.h"

namespace rankwise {

void Synchronize(Stream /*stream*/) {}

namespace internal::gpu {

void Bind() { ChooseGpu(0); }  // Throws: this build sees no GPU.

std::shared_ptr<Storage> Allocate(int64_t /*bytes*/, Stream /*stream*/) {
  Bind();
  return nullptr;
}
void Copy(const ConstTensorView& /*from*/, const TensorView& /*to*/, Stream /*stream*/) { Bind(); }
void Zero(const TensorView& /*view*/, Stream /*stream*/) { Bind(); }
void SetStreamWatcher(std::shared_ptr<StreamWatcher> /*watcher*/) {}  // NOLINT(performance-*)

}  // namespace internal::gpu
}  // namespace rankwise
