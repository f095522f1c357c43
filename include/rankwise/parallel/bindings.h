#pragma once

#include "rankwise/api.h"
#include "rankwise/parallel/communicator.h"

// What a binding to another language needs of a group whose job is on the GPU.
namespace rankwise::bindings {

// Orders `stream` after the job's unfinished calls that write any of this memory.
RANKWISE_API void FollowWriters(const Communicator& group, const ConstTensorView& memory,
                                Stream stream);

// False if NCCL or the driver is so old that the process's calls run one after another.
RANKWISE_API bool OverlapsGpuCalls(const Communicator& group);

}  // namespace rankwise::bindings
