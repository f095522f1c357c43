#include "parallel/gpu/reduction_chunks.h"

#include <algorithm>
#include <utility>

namespace rankwise::internal {
namespace {

// NCCL and our kernels move whole vectors only at aligned addresses.
constexpr int64_t kScratchAlignment = 256;

int64_t DivideUp(int64_t number, int64_t divisor) { return (number + divisor - 1) / divisor; }
int64_t Padded(int64_t bytes) { return DivideUp(bytes, kScratchAlignment) * kScratchAlignment; }

// The scratch memory for each value. Only an AllReduce has an output on every rank that can hold
// them instead.
int64_t ScratchPerValue(const ReductionChunk& chunk) {
  const int64_t width = SizeOf(chunk.recipe.dtype);
  const bool output_has_room =
      chunk.call.kind == CallKind::kAllReduce && width == SizeOf(chunk.reduction.dtype);
  return chunk.recipe.loads() && !output_has_room ? width : 0;
}

int64_t ScratchPerMark(const ReductionChunk& chunk) {
  return chunk.recipe.method == Recipe::Method::kScaled ? 1 : 0;
}

int64_t ScratchForValues(const ReductionChunk& chunk) {
  return Padded(chunk.rows * chunk.call.count * ScratchPerValue(chunk));
}

int64_t ScratchFor(const ReductionChunk& chunk) {
  return ScratchForValues(chunk) + Padded(chunk.rows * chunk.BlocksInRow() * ScratchPerMark(chunk));
}

// Chunks are whole blocks, and about equally long, so that no round is spent on a small remainder.
int64_t ChunkLength(const ReductionChunk& whole) {
  const int64_t per_block =
      whole.rows * (ReductionChunk::kBlock * ScratchPerValue(whole) + ScratchPerMark(whole));
  if (per_block == 0) return whole.call.count;
  const int64_t most_blocks =
      std::max<int64_t>(1, (kMostScratchBytes - 2 * kScratchAlignment) / per_block);
  const int64_t chunks = DivideUp(whole.BlocksInRow(), most_blocks);
  return DivideUp(whole.BlocksInRow(), chunks) * ReductionChunk::kBlock;
}

}  // namespace

NativeReduction ReductionChunk::OnValues() const {
  if (!recipe.loads()) return call;
  std::byte* const result = values + own_row * call.count * SizeOf(recipe.dtype);
  return {call.kind, call.root, values, call.output == nullptr ? nullptr : result, call.count};
}

NativeReduction ReductionChunk::OnMarks() const {
  auto* const bytes = reinterpret_cast<std::byte*>(marks);
  return {CallKind::kAllReduce, -1, bytes, bytes, rows * BlocksInRow()};
}

void ReductionChunks::Plan(std::span<const CallData> calls, int rank, int size, Stream stream) {
  for (const CallData& call : calls) {
    if (!IsReduction(call.signature.kind)) continue;
    const Collective collective = Collective::Of(call, rank, size);
    const Recipe recipe = Recipe::Of(collective);
    if (recipe.method == Recipe::Method::kDirect) continue;
    ForEachNativeReduction(collective, [&](const NativeReduction& native) {
      const bool scatters = native.kind == CallKind::kReduceScatter;
      Cut({.reduction = collective.reduction,
           .recipe = recipe,
           .call = native,
           .rows = scatters ? size : 1,
           .own_row = scatters ? rank : 0,
           .stride = native.count});
    });
  }
  if (!chunks_.empty()) AllocateScratch(stream);
}

void ReductionChunks::Cut(const ReductionChunk& whole) {
  const int64_t length = ChunkLength(whole);
  const int64_t width = SizeOf(whole.reduction.dtype);
  for (int64_t first = 0; first < whole.call.count; first += length) {
    NativeReduction& call = chunks_.emplace_back(whole).call;
    call.count = std::min(length, call.count - first);
    call.input += first * width;
    if (call.output != nullptr) call.output += first * width;
  }
}

// Each round takes as many chunks as fit, so that a batch of small calls stays one group in NCCL.
void ReductionChunks::AllocateScratch(Stream stream) {
  int round = 0;
  int64_t used = 0;
  int64_t most_used = 0;
  for (ReductionChunk& chunk : chunks_) {
    if (used > 0 && used + ScratchFor(chunk) > kMostScratchBytes) {
      ++round;
      used = 0;
    }
    chunk.round = round;
    used += ScratchFor(chunk);
    most_used = std::max(most_used, used);
  }
  if (most_used > 0) {
    scratch_ = Tensor::Empty(Shape::Flat(most_used), DType::kUInt8,
                             {.location = Location::kGpu, .stream = stream});
  }
  auto* const scratch = static_cast<std::byte*>(scratch_ ? scratch_->data() : nullptr);
  round = -1;
  for (ReductionChunk& chunk : chunks_) {
    if (std::exchange(round, chunk.round) != chunk.round) used = 0;
    chunk.values = ScratchPerValue(chunk) > 0 ? scratch + used : chunk.call.output;
    if (ScratchPerMark(chunk) > 0) {
      chunk.marks = reinterpret_cast<uint8_t*>(scratch + used + ScratchForValues(chunk));
    }
    used += ScratchFor(chunk);
  }
}

}  // namespace rankwise::internal
