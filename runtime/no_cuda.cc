#include "runtime/gpu.h"
#include "runtime/gpu_tools.h"
#include "runtime/target.h"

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
void SetStreamVerifier(std::shared_ptr<StreamVerifier> /*verifier*/) {}  // NOLINT(performance-*)

uint64_t CaptureOf(Stream /*stream*/) { return 0; }
Origin OriginOf(const ConstTensorView& /*tensor*/) { return {}; }
void BeginUse(const ConstTensorView& /*view*/, Stream /*stream*/) {}
void EndUse(const ConstTensorView& /*view*/, Stream /*stream*/) {}
void AwaitAllUses(const ConstTensorView& /*view*/, Stream /*stream*/) {}
void Order(Stream /*first*/, Stream /*second*/) { Bind(); }
Stream NewLastingStream(bool /*blocking*/) { return {}; }
Stream CapturableStream() { return {}; }
Stream SideStream() { return {}; }
void ReadFinished(const ConstTensorView& /*from*/, void* /*to*/) { Bind(); }
std::unique_ptr<Graph> Graph::Capture(Stream /*stream*/, const std::function<void()>& /*body*/) {
  Bind();
  return nullptr;
}
std::unique_ptr<Moment> Moment::Record(Stream /*stream*/) {
  Bind();
  return nullptr;
}
void PushRange(const std::string& /*name*/) {}
void PopRange() {}

}  // namespace internal::gpu
}  // namespace rankwise
