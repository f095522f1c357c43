#include "launch/gpu_libraries.h"

namespace rankwise::launch {

std::optional<GpuLibraries> FindGpuLibraries() { return std::nullopt; }

}  // namespace rankwise::launch
