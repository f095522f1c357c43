// Included once for each instruction set, as Highway's guard allows.
#if defined(RANKWISE_OPS_CPU_LINE_REVERSER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef RANKWISE_OPS_CPU_LINE_REVERSER_INL_H_
#undef RANKWISE_OPS_CPU_LINE_REVERSER_INL_H_
#else
#define RANKWISE_OPS_CPU_LINE_REVERSER_INL_H_
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "ops/reverse_plan.h"

HWY_BEFORE_NAMESPACE();
namespace rankwise::internal::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Move<kPermute>(from, to) moves kWidth bytes; with kPermute, to[i] = from[order[i]].
#if HWY_TARGET == HWY_SCALAR
constexpr int kWidth = 16;

struct Mover {
  Mover() = default;
  explicit Mover(const uint8_t* given) { std::memcpy(order, given, kWidth); }
  template <bool kPermute>
  HWY_INLINE void Move(const uint8_t* HWY_RESTRICT from, uint8_t* HWY_RESTRICT to) const {
    for (int i = 0; i < kWidth; ++i) to[i] = from[kPermute ? order[i] : i];
  }
  uint8_t order[kWidth] = {};
};
#else
constexpr int kWidth = HWY_ARCH_X86 && HWY_MAX_BYTES >= 32 ? 32 : 16;

// Holds no vectors, which SVE would not allow. A local copy stays in registers all the same.
struct Mover {
  Mover() = default;
  // x86 shuffles within blocks of 16 bytes, so 32 take one shuffle for each block of origin.
  explicit Mover(const uint8_t* order) {
    constexpr uint8_t kZero = 0x80;
    for (int i = 0; i < kWidth; ++i) {
      const bool stays = order[i] / 16 == i / 16;
      from_same[i] = stays ? order[i] % 16 : kZero;
      from_other[i] = stays ? kZero : order[i] % 16;
    }
  }

  template <bool kPermute>
  HWY_INLINE void Move(const uint8_t* from, uint8_t* to) const {
    const hn::CappedTag<uint8_t, kWidth> tag;
    const auto loaded = hn::LoadU(tag, from);
    auto moved = kPermute ? hn::TableLookupBytes(loaded, hn::LoadU(tag, from_same)) : loaded;
    if constexpr (kPermute && kWidth == 32) {
      moved = hn::Or(
          moved, hn::TableLookupBytes(hn::SwapAdjacentBlocks(loaded), hn::LoadU(tag, from_other)));
    }
    hn::StoreU(moved, tag, to);
  }

  uint8_t from_same[kWidth] = {};
  uint8_t from_other[kWidth] = {};
};
#endif

// Produces the result in order, from some byte on. One loop serves every shape: the innermost
// dimensions that fit in a vector make a "cell", the next makes a "line" of cells, and each step
// rearranges as many whole cells as a vector holds. What a step stores beyond its cells, the next
// step overwrites.
class LineReverser {
 public:
  LineReverser(const ReversePlan& plan, const ConstTensorView& input)
      : plan_(plan), input_(static_cast<const uint8_t*>(input.data())), bytes_(input.bytes()) {
    for (; line_dim_ < plan.rank && cell_ * plan.extent(line_dim_) <= kWidth; ++line_dim_) {
      Repeat(plan.extent(line_dim_), backward());
      cell_ *= static_cast<int>(plan.extent(line_dim_));
    }
    line_ = cell_ * plan.extent(line_dim_);
    step_ = kWidth / cell_ * cell_;
    Repeat(kWidth / cell_, backward());
    // Going backward, a step's cells are the last bytes of the vector that it loads.
    for (int i = 0; backward() && i < step_; ++i) order_[i] += kWidth - step_;
    mover_ = Mover(order_);
    lookahead_ = ChooseLookahead(plan);
  }

  int64_t cell() const { return cell_; }
  int64_t line() const { return line_; }
  const Mover& mover() const { return mover_; }
  int64_t lookahead() const { return lookahead_; }

  // Calls `visit(load, store)` with the offsets of each step in the first `bytes`, whole lines.
  template <class Visitor>
  void ListSteps(int64_t bytes, const Visitor& visit) const {
    for (int64_t start = 0; start < bytes; start += line_) {
      const int64_t load = FirstLoad(start);
      for (int64_t done = 0; done < line_; done += step_) {
        visit(backward() ? load - done : load + done, start + done);
      }
    }
  }

  // Goes to a byte of the result at which a cell starts.
  void Seek(int64_t byte) {
    in_line_ = byte % line_;
    line_load_ = FirstLoad(byte - in_line_);
    int64_t outer = byte / line_;
    for (int dim = line_dim_ + 1; dim < plan_.rank; outer /= plan_.extent(dim++)) {
      index_[dim] = outer % plan_.extent(dim);
    }
  }

  // Writes the next `bytes`, which are whole cells. It may spoil what follows, up to `limit`.
  HWY_NOINLINE void Write(int64_t bytes, uint8_t* to, const uint8_t* limit) {
    if (backward()) {
      WriteLines<true, -1>(bytes, to, limit);
    } else if (line_dim_ > 0) {
      WriteLines<true, 1>(bytes, to, limit);
    } else {
      WriteLines<false, 1>(bytes, to, limit);
    }
  }

 private:
  bool backward() const { return line_dim_ % 2 == 1; }
  int64_t FirstLoad(int64_t line_start) const { return plan_.SourceOf(line_start) - order_[0]; }

  // Extends the order of one cell to that of `times` cells.
  void Repeat(int64_t times, bool reversed) {
    for (int64_t copy = times - 1; copy >= 0; --copy) {
      const int64_t source = (reversed ? times - 1 - copy : copy) * cell_;
      for (int i = 0; i < cell_; ++i) order_[copy * cell_ + i] = order_[i] + source;
    }
  }

  // The distance to input that is needed soon. Reading short lines against the direction of their
  // neighbours defeats the processor's own prefetching.
  static int64_t ChooseLookahead(const ReversePlan& plan) {
    constexpr int64_t kDistance = 2048;
    int dim = 0;
    while (dim + 1 < plan.rank && std::abs(plan.dims[dim + 1].stride) <= 4 * kDistance) ++dim;
    const int64_t stride = plan.dims[dim].stride;
    return stride * (1 + kDistance / std::abs(stride));
  }

  template <bool kPermute, int kDirection>
  void WriteLines(int64_t left, uint8_t* to, const uint8_t* limit) {
    const int next_dim = line_dim_ + 1;
    while (left > 0) {
      // A piece of one line, or whole ones as far as they are evenly spaced.
      const int64_t bytes = std::min(line_ - in_line_, left);
      int64_t lines = bytes == line_ ? plan_.extent(next_dim) - index_[next_dim] : 1;
      if (lines * bytes > left) lines = left / bytes;
      MoveLines<kPermute, kDirection>(line_load_ + kDirection * in_line_, lines, bytes, to, limit);
      to += lines * bytes;
      left -= lines * bytes;
      in_line_ += bytes;
      if (in_line_ == line_) SkipLines(lines);
    }
  }

  HWY_INLINE void SkipLines(int64_t count) {
    in_line_ = 0;
    for (int dim = line_dim_ + 1; dim < plan_.rank; ++dim, count = 1) {
      line_load_ += count * plan_.dims[dim].stride;
      index_[dim] += count;
      if (index_[dim] < plan_.extent(dim)) return;
      line_load_ -= index_[dim] * plan_.dims[dim].stride;
      index_[dim] = 0;
    }
  }

  template <bool kPermute, int kDirection>
  HWY_INLINE void MoveLines(int64_t load, int64_t lines, int64_t bytes, uint8_t* to,
                            const uint8_t* limit) const {
    // Copies that stores cannot alias.
    const Mover mover = mover_;
    const uint8_t* const input = input_;
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(input) + lookahead_;
    const int64_t step = kPermute ? step_ : kWidth;
    const int64_t stride = plan_.dims[line_dim_ + 1].stride;
    const auto move = [&](int64_t from, int64_t stop) HWY_ATTR {
      int64_t done = 0;
      for (; done + step < stop; done += 2 * step, from += 2 * kDirection * step) {
        hwy::Prefetch(reinterpret_cast<const uint8_t*>(ahead + from));
        mover.Move<kPermute>(input + from, to + done);
        mover.Move<kPermute>(input + from + kDirection * step, to + done + step);
      }
      if (done < stop) {
        hwy::Prefetch(reinterpret_cast<const uint8_t*>(ahead + from));
        mover.Move<kPermute>(input + from, to + done);
        done += step;
      }
      return done;
    };
    // A line's last step reaches beyond it. Near the ends of memory, that step goes byte by byte.
    const auto has_room = [&](int64_t first_load, int64_t written) {
      return (kDirection < 0 ? first_load >= bytes : first_load + bytes + kWidth <= bytes_) &&
             limit - to >= written + kWidth;
    };
    if (has_room(load, lines * bytes) && has_room(load + (lines - 1) * stride, 0)) {
      for (; lines > 0; --lines, load += stride, to += bytes) move(load, bytes);
      return;
    }
    for (; lines > 0; --lines, load += stride, to += bytes) {
      const int64_t done = move(load, has_room(load, bytes) ? bytes : bytes - kWidth + 1);
      for (int64_t i = 0; done + i < bytes; ++i) {
        to[done + i] = input[load + kDirection * done + order_[i]];
      }
    }
  }

  const ReversePlan& plan_;
  const uint8_t* input_;
  int64_t bytes_;
  uint8_t order_[kWidth] = {};
  Mover mover_;
  int line_dim_ = 0;
  int cell_ = 1;
  int step_;
  int64_t line_;
  int64_t lookahead_;

  int64_t index_[ReversePlan::kDims] = {};  // In each dimension above the line's.
  int64_t line_load_ = 0;                   // Where the current line's first step loads.
  int64_t in_line_ = 0;                     // Bytes of it that are written.
};

}  // namespace rankwise::internal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
