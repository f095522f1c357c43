#include "ops/cuda/vectors.cuh"
#include "ops/reverse_plan.h"
#include "runtime/cuda/device_storage.h"

// Three kinds of kernel, of which the first that applies is used. All store 16 bytes at a time.
//   MoveTiles    aligned tensors whose rows divide into tiles, such as most images
//   ReadWindows  long runs at any alignment
//   GatherWords  everything else
namespace rankwise::internal::gpu {
namespace {

using Words = Vector<uint32_t>;

struct Source {
  ReversePlan plan;
  const uint8_t* data;
  int64_t bytes;
};

// Word kWord of `vectors`, once the units of kUnit bytes in each group of kGroup are reversed.
// With every index constant, this compiles to a few byte permutations.
template <int kUnit, int kGroup, int kWord, int... kByte>
RANKWISE_HOST_DEVICE uint32_t ReversedWord(const Words* vectors,
                                           std::integer_sequence<int, kByte...>) {
  const auto byte_at = [vectors](int to) {
    const int from = to - to % kGroup + (kGroup - kUnit) - to % kGroup / kUnit * kUnit + to % kUnit;
    return vectors[from / kVectorBytes].lanes[from / 4 % 4] >> 8 * (from % 4) & 0xff;
  };
  return ((byte_at(4 * kWord + kByte) << 8 * kByte) | ...);
}

template <int kUnit, int kGroup, int kVector>
RANKWISE_HOST_DEVICE Words ReversedVector(const Words* vectors) {
  constexpr std::make_integer_sequence<int, 4> kBytes;
  return {{ReversedWord<kUnit, kGroup, 4 * kVector>(vectors, kBytes),
           ReversedWord<kUnit, kGroup, 4 * kVector + 1>(vectors, kBytes),
           ReversedWord<kUnit, kGroup, 4 * kVector + 2>(vectors, kBytes),
           ReversedWord<kUnit, kGroup, 4 * kVector + 3>(vectors, kBytes)}};
}

// A thread rearranges one tile in registers: one vector, or three for three channels. A group is
// either the whole tile, as a piece of a long row, or one short row.
template <int kUnit, int kGroup>
struct MoveTiles {
  static constexpr int kTileBytes = kGroup % 3 == 0 ? 3 * kVectorBytes : kVectorBytes;

  Source source;
  Words* output;

  static bool Suits(const ReversePlan& plan) {
    if (kUnit == kTileBytes) return plan.unit_bytes() % kTileBytes == 0;
    if (plan.unit_bytes() != kUnit) return false;
    if (kGroup == kTileBytes) return plan.row_bytes() % kTileBytes == 0;
    return plan.row_bytes() == kGroup && plan.extent(2) * kGroup % kTileBytes == 0;
  }

  RANKWISE_HOST_DEVICE void operator()(int64_t tile) const {
    const int64_t start = source.plan.SourceOf(tile * kTileBytes) - (kGroup - kUnit);
    const auto* const from = reinterpret_cast<const Words*>(source.data + start);
    if constexpr (kTileBytes == kVectorBytes) {
      const Words loaded = *from;
      output[tile] = ReversedVector<kUnit, kGroup, 0>(&loaded);
    } else {
      const Words loaded[] = {from[0], from[1], from[2]};
      output[3 * tile] = ReversedVector<kUnit, kGroup, 0>(loaded);
      output[3 * tile + 1] = ReversedVector<kUnit, kGroup, 1>(loaded);
      output[3 * tile + 2] = ReversedVector<kUnit, kGroup, 2>(loaded);
    }
  }
};

// A formula for Generate that loads word by word. Between neighbours of one row, it only adds.
template <class Word>
struct GatherWords {
  static constexpr int kBytes = sizeof(Word);
  Source source;

  RANKWISE_HOST_DEVICE Word Load(int64_t byte) const {
    return *reinterpret_cast<const Word*>(source.data + byte);
  }
  RANKWISE_HOST_DEVICE Word operator()(int64_t index) const {
    return Load(source.plan.SourceOf(index * kBytes));
  }

  RANKWISE_HOST_DEVICE Vector<Word> VectorAt(int64_t index) const {
    const ReversePlan& plan = source.plan;
    const int64_t unit = plan.unit_bytes();
    int64_t byte = index * kBytes;
    const int64_t units = plan.dims[0].extent.Divide(byte);
    const int64_t rows = plan.dims[1].extent.Divide(units);
    int64_t unit_end = (units + 1) * unit;
    int64_t row_end = (rows + 1) * plan.row_bytes();
    int64_t shift = plan.SourceOf(byte) - byte;
    const auto next = [&] {
      if (byte == row_end) {
        shift = plan.SourceOf(byte) - byte;
        row_end += plan.row_bytes();
        unit_end += unit;
      } else if (byte == unit_end) {
        shift -= 2 * unit;
        unit_end += unit;
      }
      byte += kBytes;
      return Load(byte - kBytes + shift);
    };
    return MakeVector<Word>(next, std::make_integer_sequence<int, Vector<Word>::kLanes>());
  }
};

// A formula for Generate, on bytes. A run is a row of units of kUnit bytes or, if kUnit is a whole
// vector, one unit. Runs are at least a vector long, so an output vector draws on at most two.
template <int kUnit>
struct ReadWindows {
  static constexpr bool kInOrder = kUnit == kVectorBytes;
  Source source;

  RANKWISE_HOST_DEVICE uint8_t operator()(int64_t byte) const {
    return source.data[source.plan.SourceOf(byte)];
  }

  // The 16 bytes from `start` on, cut from the aligned vectors around them. Bytes beyond the input
  // are not touched, and read as zero.
  RANKWISE_HOST_DEVICE __uint128_t LoadWindow(int64_t start) const {
    const int skip = (reinterpret_cast<uintptr_t>(source.data) + start) % kVectorBytes;
    const int64_t aligned = start - skip;
    if (aligned < 0 || aligned + 2 * kVectorBytes > source.bytes) {
      __uint128_t window = 0;
      for (int64_t at = start + kVectorBytes - 1; at >= start; --at) {
        window = window << 8 | (at >= 0 && at < source.bytes ? source.data[at] : 0);
      }
      return window;
    }
    const auto* const from = reinterpret_cast<const __uint128_t*>(source.data + aligned);
    return from[0] >> 8 * skip | from[1] << 8 << 8 * (kVectorBytes - 1 - skip);
  }

  // The output vector that would start `before` bytes ahead of `byte` if its run were endless.
  RANKWISE_HOST_DEVICE __uint128_t RunAt(int64_t byte, int before) const {
    const int64_t from = source.plan.SourceOf(byte);
    if constexpr (kInOrder) {
      return LoadWindow(from - before);
    } else {
      const auto window = BitCast<Words>(LoadWindow(from + before - (kVectorBytes - kUnit)));
      return BitCast<__uint128_t>(ReversedVector<kUnit, kVectorBytes, 0>(&window));
    }
  }

  RANKWISE_HOST_DEVICE __uint128_t VectorAt(int64_t byte) const {
    const ReversePlan& plan = source.plan;
    const int64_t units = plan.dims[0].extent.Divide(byte);
    const int64_t run_end = kInOrder ? (units + 1) * plan.unit_bytes()
                                     : (plan.dims[1].extent.Divide(units) + 1) * plan.row_bytes();
    __uint128_t bytes = RunAt(byte, 0);
    if (run_end - byte < kVectorBytes) {
      const int kept = static_cast<int>(run_end - byte);
      const __uint128_t later = ~__uint128_t{0} << 8 * kept;
      bytes = (bytes & ~later) | (RunAt(run_end, kept) & later);
    }
    return bytes;
  }
};

class Launcher {
 public:
  Launcher(const Source& source, void* output, Stream stream)
      : source_(source), output_(output), stream_(stream) {}

  bool Run() const {
    return Tiles<16, 16>() ||                                                       // Long units.
           Tiles<1, 16>() || Tiles<2, 16>() || Tiles<4, 16>() || Tiles<8, 16>() ||  // Last axis.
           Tiles<3, 48>() || Tiles<6, 48>() || Tiles<12, 48>() ||  // Pixels of three channels.
           Tiles<1, 3>() || Tiles<2, 6>() || Tiles<4, 12>() ||     // The channels themselves.
           Tiles<1, 4>() || Tiles<2, 8>() ||                       // Four channels.
           Windows<16>() || Windows<1>() || Windows<2>() || Windows<4>() || Windows<8>() ||
           Gather<uint64_t>() || Gather<uint32_t>() || Gather<uint16_t>() || Gather<uint8_t>();
  }

 private:
  static bool IsAligned(const void* pointer, int bytes) {
    return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
  }
  bool BothAligned(int bytes) const {
    return IsAligned(source_.data, bytes) && IsAligned(output_, bytes);
  }

  template <int kUnit, int kGroup>
  bool Tiles() const {
    using Kernel = MoveTiles<kUnit, kGroup>;
    if (!BothAligned(kVectorBytes) || !Kernel::Suits(source_.plan)) return false;
    Launch(Kernel{source_, static_cast<Words*>(output_)}, source_.bytes / Kernel::kTileBytes,
           stream_);
    return true;
  }

  template <int kUnit>
  bool Windows() const {
    const ReversePlan& plan = source_.plan;
    const bool suits = ReadWindows<kUnit>::kInOrder
                           ? plan.unit_bytes() >= kVectorBytes
                           : plan.unit_bytes() == kUnit && plan.row_bytes() >= kVectorBytes &&
                                 IsAligned(output_, kUnit);
    if (!suits) return false;
    LaunchGenerate(ReadWindows<kUnit>{source_}, 0, static_cast<uint8_t*>(output_), source_.bytes,
                   stream_);
    return true;
  }

  template <class Word>
  bool Gather() const {
    constexpr int kBytes = sizeof(Word);
    if (!BothAligned(kBytes) || source_.plan.unit_bytes() % kBytes != 0) return false;
    LaunchGenerate(GatherWords<Word>{source_}, 0, static_cast<Word*>(output_),
                   source_.bytes / kBytes, stream_);
    return true;
  }

  Source source_;
  void* output_;
  Stream stream_;
};

}  // namespace

void WriteReversed(const ReversePlan& plan, const ConstTensorView& input, const TensorView& output,
                   Stream stream) {
  const Launcher launcher({plan, static_cast<const uint8_t*>(input.data()), input.bytes()},
                          output.data(), stream);
  Use(stream, [&] { launcher.Run(); }, input, output);
}

}  // namespace rankwise::internal::gpu
