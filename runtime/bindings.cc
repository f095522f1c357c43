#include "rankwise/bindings.h"

#include "context/launcher.h"
#include "runtime/gpu.h"
#include "runtime/gpu_tools.h"
#include "runtime/storage.h"

namespace rankwise::bindings {

bool IsLaunched() { return internal::FindLauncher().has_value(); }

void RequireAccess(const ConstTensorView& tensor) { internal::RequireAccess(tensor); }

uint64_t CaptureOf(Stream stream) { return internal::gpu::CaptureOf(stream); }

Stream NewLastingStream() { return internal::gpu::NewLastingStream(/*blocking=*/false); }

void OrderStreams(Stream first, Stream second) {
  internal::gpu::Bind();
  internal::gpu::Order(first, second);
}

void BeginLoan(const ConstTensorView& tensor, Stream stream) {
  internal::gpu::Bind();
  internal::gpu::AwaitAllUses(tensor, stream);
}

void EndLoan(const ConstTensorView& tensor, Stream stream) {
  internal::gpu::Bind();
  internal::gpu::EndUse(tensor, stream);
}

}  // namespace rankwise::bindings
