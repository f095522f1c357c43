#pragma once

#include <nccl.h>

#include <cstddef>
#include <span>

namespace simulated_gpu {

size_t SizeOf(ncclDataType_t type);

// Combines one input per rank as a ring of NCCL does, starting at rank `first`. The output may be
// one of the inputs.
void Reduce(std::span<const std::byte* const> inputs, size_t first, std::byte* output, size_t count,
            ncclDataType_t type, ncclRedOp_t op);

}  // namespace simulated_gpu
