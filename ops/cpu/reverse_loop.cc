#include <algorithm>
#include <cstring>

#include "ops/cpu/tuning.h"
#include "ops/reverse_plan.h"
#include "runtime/cpu/thread_pool.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/reverse_loop.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "ops/cpu/line_reverser-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rankwise::internal::cpu::HWY_NAMESPACE {

constexpr int64_t kPieceBytes = 2048;

// For lines of a few steps, where loops and counters would cost more than the steps. It lists the
// steps of one piece of the result and replays that list. Its cells are the innermost dimensions
// that fit in a piece. Near the ends of memory it leaves the work to a LineReverser.
class ListReverser {
 public:
  static bool Suits(const LineReverser& lines, int64_t bytes) {
    return lines.line() <= 6 * kWidth && bytes >= 8 * kPieceBytes;
  }

  ListReverser(const ReversePlan& plan, const ConstTensorView& input)
      : plan_(plan),
        input_(static_cast<const uint8_t*>(input.data())),
        bytes_(input.bytes()),
        lines_(plan, input) {
    for (; cell_ * plan.extent(dim_) <= kPieceBytes; ++dim_) cell_ *= plan.extent(dim_);
    cells_in_piece_ = kPieceBytes / cell_;
    int count = 0;
    lines_.ListSteps(cells_in_piece_ * cell_, [&](int64_t load, int64_t store) {
      steps_[count++] = {static_cast<int32_t>(load - plan.origin), static_cast<int32_t>(store)};
    });
    steps_in_cell_ = count / cells_in_piece_;
  }

  int64_t cell() const { return cell_; }
  void Seek(int64_t byte) { at_ = byte; }

  void Write(int64_t left, uint8_t* to, const uint8_t* limit) {
    while (left > 0) {
      const int64_t in_reach = plan_.extent(dim_) - at_ / cell_ % plan_.extent(dim_);
      const int64_t cells = std::min({cells_in_piece_, in_reach, left / cell_});
      const int64_t bytes = cells * cell_;
      const int64_t source = plan_.SourceOf(at_);
      const int64_t reach = bytes + kWidth;
      if (source >= reach && source + reach <= bytes_ && limit - to >= reach) {
        Replay(cells * steps_in_cell_, input_ + source, to);
      } else {
        lines_.Seek(at_);
        lines_.Write(bytes, to, limit);
      }
      at_ += bytes;
      to += bytes;
      left -= bytes;
    }
  }

 private:
  struct Step {
    int32_t load;  // From the source of the piece's first byte.
    int32_t store;
  };

  void Replay(int64_t count, const uint8_t* from, uint8_t* to) const {
    const Mover mover = lines_.mover();
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(from) + lines_.lookahead();
    int64_t i = 0;
    for (; i + 1 < count; i += 2) {
      const Step first = steps_[i];
      const Step second = steps_[i + 1];
      hwy::Prefetch(reinterpret_cast<const uint8_t*>(ahead + first.load));
      mover.Move<true>(from + first.load, to + first.store);
      mover.Move<true>(from + second.load, to + second.store);
    }
    if (i < count) mover.Move<true>(from + steps_[i].load, to + steps_[i].store);
  }

  const ReversePlan& plan_;
  const uint8_t* input_;
  int64_t bytes_;
  LineReverser lines_;
  int dim_ = 0;  // The one that cells are lined up in.
  int64_t cell_ = 1;
  int64_t cells_in_piece_;
  int64_t steps_in_cell_;
  Step steps_[3 * kPieceBytes / kWidth] = {};  // Lines exceed a vector, and steps half of one.
  int64_t at_ = 0;
};

// Builds the result piece by piece in the first-level cache, and streams out whole cache lines.
template <class Reverser>
void WriteStreaming(Reverser& reverser, int64_t left, uint8_t* to) {
  const hn::CappedTag<uint64_t, kCacheLine / 8> tag;
  // Within one page, since a store that crosses into the next is very slow.
  alignas(4096) uint8_t buffer[kPieceBytes + 2 * kCacheLine];
  int64_t held = 0;
  for (int64_t piece = kPieceBytes / reverser.cell() * reverser.cell(); left > 0; left -= piece) {
    piece = std::min(piece, left);
    reverser.Write(piece, buffer + held, std::end(buffer));
    held += piece;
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
    if (sent >= kCacheLine) {
      std::memcpy(buffer, buffer + sent, kCacheLine);  // A constant size needs no call.
    } else {
      std::memmove(buffer, buffer + sent, held);
    }
  }
  std::memcpy(to, buffer, held);
  hwy::FlushStream();
}

template <class Reverser>
void WriteInParts(const Reverser& prototype, int64_t bytes, uint8_t* output) {
  const int64_t grain = kBytesPerThread / prototype.cell() * prototype.cell();
  ParallelFor(bytes, grain, [&](int64_t begin, int64_t end) {
    Reverser reverser = prototype;
    reverser.Seek(begin);
    if (2 * bytes >= kBeyondCacheBytes) {
      WriteStreaming(reverser, end - begin, output + begin);
    } else {
      reverser.Write(end - begin, output + begin, output + end);
    }
  });
}

void WriteAllReversed(const ReversePlan& plan, const ConstTensorView& input, uint8_t* output) {
  const LineReverser lines(plan, input);
  if (ListReverser::Suits(lines, input.bytes())) {
    WriteInParts(ListReverser(plan, input), input.bytes(), output);
  } else {
    WriteInParts(lines, input.bytes(), output);
  }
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
