#include "tests/runtime/gpu_support.h"

namespace rankwise {

void ExpectAllocations(int /*count*/) {}

}  // namespace rankwise
