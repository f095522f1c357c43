#pragma once

#include <cstdint>

#include "ops/cuda/words.h"
#include "ops/reverse_plan.h"

// ReverseV2 for any shape and alignment, with loads of whole aligned vectors.
//
// The output is a series of "runs", each of which comes from one stretch of the input, and a run is
// a series of "cells" of fewer than 16 bytes. What they are depends on the innermost dimension
// whose slices fill a vector:
//
//   A run is           A cell is  In the input
//   a long unit        a byte     the cells are in order
//   a long row         a unit     the cells are in reverse order
//   rows side by side  a row      the cells are in order, and the units within each are reversed
namespace rankwise::internal::gpu {

struct ReverseSource {
  ReversePlan plan;
  const uint8_t* data;
  int64_t bytes;
};

// The plan's dimension that counts the cells of a run.
inline int RunDimOf(const ReversePlan& plan) {
  if (plan.unit_bytes() >= kVectorBytes) return 0;
  return plan.row_bytes() >= kVectorBytes ? 1 : 2;
}

inline int64_t CellBytesOf(const ReversePlan& plan) {
  const int run_dim = RunDimOf(plan);
  return run_dim == 0 ? 1 : run_dim == 1 ? plan.unit_bytes() : plan.row_bytes();
}

// A formula for Generate, on bytes. A thread reads a "window" of as many whole cells as its output
// vector can touch. Since a window starts with a cell, its rearrangement is known at compile time.
template <int kCell>
class ReadWindows {
 public:
  explicit ReadWindows(const ReverseSource& source)
      : source_(source),
        run_dim_(RunDimOf(source.plan)),
        cells_in_run_(source.plan.dims[run_dim_].extent),
        step_(backwards() ? -kCell : kCell),
        lead_(backwards()     ? kWindowBytes - kCell
              : run_dim_ == 2 ? kCell - static_cast<int>(source.plan.unit_bytes())
                              : 0) {}

  RANKWISE_HOST_DEVICE uint8_t operator()(int64_t byte) const {
    return source_.data[source_.plan.SourceOf(byte)];
  }

  // Gives the 16 bytes of output from `byte` on. It fails if that would read outside the input,
  // which happens only for bytes from the input's first and last 64.
  RANKWISE_HOST_DEVICE bool TryVectorAt(int64_t byte, Vector<uint32_t>& vector) const {
    const auto cell = static_cast<int64_t>(static_cast<uint64_t>(byte) / kCell);
    const int phase = static_cast<int>(byte - cell * kCell);
    const int last_cell = (phase + kVectorBytes - 1) / kCell;
    int64_t run = cells_in_run_.Divide(cell);
    // Where the run starts, in cells from the window's start. Each run is read as if it filled the
    // window, and a later one replaces the cells from its start on.
    int64_t start = run * cells_in_run_.value() - cell;
    Window window;
    if (!TryLoad(run, start, window)) return false;
    while ((start += cells_in_run_.value()) <= last_cell) {
      Window next;
      if (!TryLoad(++run, start, next)) return false;
      const int kept = static_cast<int>(start) * kCell;
      window = backwards() ? Splice(next, window, kWindowBytes - kept) : Splice(window, next, kept);
    }
    vector = VectorOf(Skip<kVectorBytes, kCell - 1>(InOutputOrder(window), phase), 0);
    return true;
  }

 private:
  static constexpr int RoundUp(int bytes, int to) { return (bytes + to - 1) / to * to; }
  static constexpr int kWindowBytes = RoundUp(kCell - 1 + kVectorBytes, kCell);
  static constexpr int kLoadedBytes = RoundUp(kVectorBytes - 1 + kWindowBytes, kVectorBytes);
  using Window = Words<kWindowBytes>;

  RANKWISE_HOST_DEVICE bool backwards() const { return run_dim_ == 1; }

  // Cuts a window, in the input's order, from the aligned vectors around it.
  RANKWISE_HOST_DEVICE bool TryLoad(int64_t run, int64_t start, Window& window) const {
    const int64_t first = source_.plan.SourceOf(run, run_dim_ + 1) - start * step_ - lead_;
    const int skip = (reinterpret_cast<uintptr_t>(source_.data) + first) % kVectorBytes;
    const int64_t aligned = first - skip;
    if (aligned < 0 || aligned + kLoadedBytes > source_.bytes) return false;
    const bool needs_last = skip + kWindowBytes > kLoadedBytes - kVectorBytes;
    Words<kLoadedBytes> loaded = {};
    LoadVectors(source_.data + aligned, kLoadedBytes / kVectorBytes - (needs_last ? 0 : 1), loaded);
    window = Skip<kWindowBytes, kVectorBytes - 1>(loaded, skip);
    return true;
  }

  RANKWISE_HOST_DEVICE Window InOutputOrder(const Window& window) const {
    return backwards() ? Reversed<kCell, kWindowBytes>(window) : WithUnitsReversed<1>(window);
  }

  // Finds the unit's size among the cell's divisors from kUnit on. All threads take the same
  // branch.
  template <int kUnit>
  RANKWISE_HOST_DEVICE Window WithUnitsReversed(const Window& window) const {
    if constexpr (kUnit == kCell) {
      return window;
    } else {
      if constexpr (kCell % kUnit == 0) {
        if (source_.plan.unit_bytes() == kUnit) return Reversed<kUnit, kCell>(window);
      }
      return WithUnitsReversed<kUnit + 1>(window);
    }
  }

  ReverseSource source_;
  int run_dim_;
  Divisor cells_in_run_;
  int step_;  // From one cell of a run to the next, in the input.
  int lead_;  // The bytes of a window that lie before the source of its first byte of output.
};

}  // namespace rankwise::internal::gpu
