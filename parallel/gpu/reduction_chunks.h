#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "parallel/gpu/reduction_recipe.h"

namespace rankwise::internal {

// The most scratch memory that one call or one batch takes.
inline constexpr int64_t kMostScratchBytes = 16 << 20;

// A piece of a reduction that needs kernels. Its input is `rows` rows of `call.count` elements: one
// for each rank in a ReduceScatter, and else a single one.
struct ReductionChunk {
  // The elements of a row that are scaled together, and share a one-byte mark.
  static constexpr int kBlock = 32;

  Reduction reduction;
  Recipe recipe;
  NativeReduction call;  // On the caller's buffers.
  int rows = 1;
  int own_row = 0;     // The row that this rank's result comes from.
  int64_t stride = 0;  // Between the rows of the input, in elements.

  int round = 0;                // The chunks of one round use the scratch memory at the same time.
  std::byte* values = nullptr;  // The rows without gaps, if the recipe loads them.
  uint8_t* marks = nullptr;     // Whether each block is scaled, if the recipe scales.

  int64_t BlocksInRow() const { return (call.count + kBlock - 1) / kBlock; }
  // What NCCL does between the kernels.
  NativeReduction OnValues() const;
  // What makes all ranks scale the same blocks, with ncclMax.
  NativeReduction OnMarks() const;
};

// Cuts the reductions that need kernels into chunks, and owns their scratch memory. All ranks cut
// at the same places, whatever their buffers are.
class ReductionChunks {
 public:
  // The calls' inputs must not move after this.
  void Plan(std::span<const CallData> calls, int rank, int size, Stream stream);

  // In order of their rounds.
  std::span<const ReductionChunk> all() const { return chunks_; }

 private:
  void Cut(const ReductionChunk& whole);
  void AllocateScratch(Stream stream);

  std::vector<ReductionChunk> chunks_;
  std::optional<Tensor> scratch_;  // Freed in the stream's order.
};

}  // namespace rankwise::internal
