#pragma once

#include "parallel/gpu/reduction_chunks.h"

// The kernels around NCCL's part of a float min or max, or of an average, in the order in which
// they run.
namespace rankwise::internal {

// For a recipe that scales: marks the blocks where this rank's input could make a sum overflow.
void MarkLargeBlocksOnGpu(const ReductionChunk& chunk, Stream stream);
// For a recipe that loads: turns the input into the chunk's values.
void LoadValuesOnGpu(const ReductionChunk& chunk, Stream stream);
// For a rank that has an output: turns NCCL's result into it.
void StoreValuesOnGpu(const ReductionChunk& chunk, Stream stream);

}  // namespace rankwise::internal
