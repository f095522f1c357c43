#include <algorithm>
#include <cstring>

#include "rankwise/ops/cpu/tuning.h"
#include "rankwise/ops/reverse_plan.h"
#include "rankwise/runtime/cpu/thread_pool.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "rankwise/ops/cpu/reverse_loop.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rankwise::internal::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Move<kPermute>(from, to) moves kWidth bytes; with kPermute, to[i] = from[order[i]].
#if HWY_TARGET == HWY_SCALAR
constexpr int kWidth = 16;

struct Mover {
  explicit Mover(const uint8_t* order) : order(order) {}
  template <bool kPermute>
  HWY_INLINE void Move(const uint8_t* HWY_RESTRICT from, uint8_t* HWY_RESTRICT to) const {
    for (int i = 0; i < kWidth; ++i) to[i] = from[kPermute ? order[i] : i];
  }
  const uint8_t* order;
};
#else
constexpr int kWidth = HWY_ARCH_X86 && HWY_MAX_BYTES >= 32 ? 32 : 16;

// Holds no vectors, which SVE would not allow. A local copy stays in registers all the same.
struct Mover {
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

  uint8_t from_same[kWidth];
  uint8_t from_other[kWidth];
};
#endif

// One loop serves every shape. The innermost dimensions that fit in a vector make a "cell", the
// next makes a "line" of cells, and each step rearranges as many whole cells as a vector holds.
// What a step stores beyond its cells, the next step overwrites.
class Reverser {
 public:
  Reverser(const ReversePlan& plan, const ConstTensorView& input)
      : plan_(plan), input_(static_cast<const uint8_t*>(input.data())), bytes_(input.bytes()) {
    int dim = 0;
    for (; dim < plan.rank && cell_ * plan.extent(dim) <= kWidth; ++dim) {
      Repeat(plan.extent(dim), dim % 2 == 1, cell_);
      cell_ *= static_cast<int>(plan.extent(dim));
    }
    cell_lead_ = order_[0];
    backward_ = dim % 2 == 1;
    permutes_ = dim > 0;
    line_ = cell_ * plan.extent(dim);
    lines_in_slab_ = dim < plan.rank ? plan.extent(dim + 1) : 1;
    line_stride_ = dim < plan.rank ? plan.dims[dim + 1].stride : 0;
    Repeat(kWidth / cell_, backward_, cell_);
    step_ = kWidth / cell_ * cell_;
    // Going backward, a step's cells are the last bytes of the vector that it loads.
    for (int i = 0; backward_ && i < step_; ++i) order_[i] += kWidth - step_;
  }

  int cell() const { return cell_; }

  // Writes bytes [begin, end) of the result, which are whole cells, from `to` on. It may spoil what
  // follows them, up to `limit`.
  void Write(int64_t begin, int64_t end, uint8_t* to, const uint8_t* limit) const {
    if (backward_) {
      WriteLines<true, true>(begin, end, to, limit);
    } else if (permutes_) {
      WriteLines<true, false>(begin, end, to, limit);
    } else {
      WriteLines<false, false>(begin, end, to, limit);
    }
  }

 private:
  // Extends the order of the first `bytes` bytes to `times` as many.
  void Repeat(int64_t times, bool reversed, int bytes) {
    for (int64_t copy = times - 1; copy >= 0; --copy) {
      const int64_t source = (reversed ? times - 1 - copy : copy) * bytes;
      for (int i = 0; i < bytes; ++i) order_[copy * bytes + i] = order_[i] + source;
    }
  }

  template <bool kPermute, bool kBackward>
  void WriteLines(int64_t at, int64_t end, uint8_t* to, const uint8_t* limit) const {
    const Mover mover(order_);
    const uint8_t* const input = input_;
    const int64_t step = kPermute ? step_ : kWidth;
    const int64_t stride = line_stride_;
    const int64_t last_load = bytes_ - kWidth;
    while (at < end) {
      // Evenly spaced whole lines, or a piece of one.
      const int64_t bytes = std::min(line_ - at % line_, end - at);
      int64_t lines = 1;
      if (bytes == line_) {
        lines = std::min((end - at) / line_, lines_in_slab_ - at / line_ % lines_in_slab_);
      }
      int64_t load = plan_.SourceOf(at) - cell_lead_ + (kBackward ? cell_ - kWidth : 0);
      at += lines * bytes;
      for (; lines > 0; --lines, load += stride, to += bytes) {
        // The last step reaches beyond the line. Where that is beyond the memory, it is left out.
        const bool has_room =
            (kBackward ? load >= bytes : load + bytes <= last_load) && limit - to >= bytes + kWidth;
        const int64_t stop = has_room ? bytes : bytes - kWidth + 1;
        int64_t done = 0;
        for (; done < stop; done += step) {
          mover.Move<kPermute>(input + (kBackward ? load - done : load + done), to + done);
        }
        if (HWY_UNLIKELY(done < bytes)) {
          MoveBytes(kBackward ? load - done : load + done, to + done, bytes - done);
        }
      }
    }
  }

  // One step that touches only its first `count` bytes.
  HWY_NOINLINE void MoveBytes(int64_t load, uint8_t* to, int64_t count) const {
    for (int64_t i = 0; i < count; ++i) to[i] = input_[load + order_[i]];
  }

  const ReversePlan& plan_;
  const uint8_t* input_;
  int64_t bytes_;
  uint8_t order_[kWidth] = {};
  int cell_ = 1;
  int cell_lead_;  // Where in its cell the source of a cell's first byte is.
  int step_;
  bool backward_;
  bool permutes_;
  int64_t line_;
  int64_t lines_in_slab_;
  int64_t line_stride_;
};

// Builds the result piece by piece in the first-level cache, and streams out whole cache lines.
void WriteStreaming(const Reverser& reverser, int64_t begin, int64_t end, uint8_t* output) {
  constexpr int64_t kPieceBytes = 2048;
  const hn::CappedTag<uint64_t, kCacheLine / 8> tag;
  const int64_t piece = kPieceBytes / reverser.cell() * reverser.cell();
  alignas(kCacheLine) uint8_t buffer[kPieceBytes + 2 * kCacheLine];
  uint8_t* to = output + begin;
  int64_t held = 0;
  for (int64_t at = begin; at < end; at += piece) {
    const int64_t bytes = std::min(piece, end - at);
    reverser.Write(at, at + bytes, buffer + held, std::end(buffer));
    held += bytes;
    int64_t sent = std::min(held, BytesToLine(to));
    if (sent > 0) std::memcpy(to, buffer, sent);
    for (; sent + kCacheLine <= held; sent += kCacheLine) {
      for (size_t i = 0; i < kCacheLine; i += 8 * hn::Lanes(tag)) {
        hn::Stream(hn::LoadU(tag, reinterpret_cast<const uint64_t*>(buffer + sent + i)), tag,
                   reinterpret_cast<uint64_t*>(to + sent + i));
      }
    }
    to += sent;
    held -= sent;
    std::memmove(buffer, buffer + sent, kCacheLine);
  }
  std::memcpy(to, buffer, held);
  hwy::FlushStream();
}

void WriteAllReversed(const ReversePlan& plan, const ConstTensorView& input, uint8_t* output) {
  const Reverser reverser(plan, input);
  const int64_t grain = kBytesPerThread / reverser.cell() * reverser.cell();
  ParallelFor(input.bytes(), grain, [&](int64_t begin, int64_t end) {
    if (2 * input.bytes() >= kBeyondCacheBytes) {
      WriteStreaming(reverser, begin, end, output);
    } else {
      reverser.Write(begin, end, output + begin, output + end);
    }
  });
}

}  // namespace rankwise::internal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankwise::internal::cpu {

HWY_EXPORT(WriteAllReversed);

void WriteReversed(const ReversePlan& plan, const ConstTensorView& input,
                   const TensorView& output) {
  HWY_DYNAMIC_DISPATCH(WriteAllReversed)(plan, input, static_cast<uint8_t*>(output.data()));
}

}  // namespace rankwise::internal::cpu
#endif
