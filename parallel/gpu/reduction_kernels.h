#pragma once

#include <cstdint>

#include "parallel/call/collective.h"

// The two ends of a float min, max or average, whose values NCCL combines. See reducers.h.
// Each may work in place where an element is as wide as its value.
namespace rankwise::internal {

void LoadValuesOnGpu(const Reduction& reduction, const void* elements, void* values, int64_t count,
                     Stream stream);
void StoreValuesOnGpu(const Reduction& reduction, const void* values, void* elements, int64_t count,
                      Stream stream);

}  // namespace rankwise::internal
