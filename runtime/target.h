#pragma once

#include "rankwise/runtime/tensor_view.h"

namespace rankwise::internal {

// Where the context's device_target puts tensors. Throws if that target cannot be had.
Location TargetLocation();

// The GPU of the process that is `local_rank` on its host: the user's device_id if there is one,
// else its own. With fewer GPUs than ranks, several get the same, which a Job refuses.
int ChooseGpu(int local_rank);

}  // namespace rankwise::internal
