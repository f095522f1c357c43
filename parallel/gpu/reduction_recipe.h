#pragma once

#include <nccl.h>

#include <cstddef>
#include <cstdint>

#include "parallel/call/collective.h"

namespace rankwise::internal {

// How a reduction is put to NCCL, so that it keeps Rankwise's numeric contract. It depends only on
// what all ranks agree on.
struct Recipe {
  enum class Method {
    // NCCL does everything.
    kDirect,
    // NCCL sums the elements, and a kernel divides.
    kDivided,
    // Kernels turn the elements into their reducer's values and back. See reducers.h.
    kConverted,
    // As kDivided, for float16, whose sums overflow easily. The ranks first agree on the blocks of
    // elements where that could happen, and scale just those down by a power of two.
    kScaled,
  };

  DType dtype;  // Of the values that NCCL combines.
  ncclRedOp_t op;
  Method method = Method::kDirect;

  static Recipe Of(const Collective& reduction);

  bool loads() const { return method == Method::kConverted || method == Method::kScaled; }
};

// A reduction for which NCCL has a single call.
struct NativeReduction {
  CallKind kind;
  int root;
  const std::byte* input;
  std::byte* output;  // Null on a rank that gets no result.
  int64_t count;      // Of the result's elements.
};

// Visits the native reductions that make up `call`, but for empty ones. An uneven ReduceScatter is
// a Reduce for each part.
template <class Visit>
void ForEachNativeReduction(const Collective& call, const Visit& visit) {
  if (!call.uneven()) {
    if (call.count == 0) return;
    std::byte* const output = call.Receives(call.rank) ? call.output : nullptr;
    return visit(NativeReduction{call.kind, call.root, call.input, output, call.count});
  }
  for (int owner = 0; owner < call.size; ++owner) {
    const Piece part = call.Part(owner);
    if (part.bytes == 0) continue;
    visit(NativeReduction{CallKind::kReduce, owner, call.input + part.offset,
                          owner == call.rank ? call.output : nullptr, part.bytes / call.width()});
  }
}

}  // namespace rankwise::internal
