#include "ops/arguments.h"
#include "runtime/cuda/device.h"

namespace rankwise::internal::gpu {

bool IsCapturing(Stream stream) {
  Bind();
  return CaptureId(stream) != 0;
}

}  // namespace rankwise::internal::gpu
