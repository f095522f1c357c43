#include "ops/cuda/generate.cuh"
#include "ops/cuda/reverse_windows.h"
#include "runtime/cuda/device_storage.h"

// Two kinds of kernel, which both load and store 16 bytes at a time.
//   MoveTiles    aligned tensors whose rows divide into tiles, such as most images
//   ReadWindows  everything else
namespace rankwise::internal::gpu {
namespace {

// A thread rearranges one tile in registers: one vector, or three for three channels. A group is
// either the whole tile, as a piece of a long row, or one short row.
template <int kUnit, int kGroup>
struct MoveTiles {
  static constexpr int kVectors = kGroup % 3 == 0 ? 3 : 1;
  static constexpr int kTileBytes = kVectors * kVectorBytes;

  ReverseSource source;
  Vector<uint32_t>* output;

  static bool Suits(const ReversePlan& plan) {
    if (kUnit == kTileBytes) return plan.unit_bytes() % kTileBytes == 0;
    if (plan.unit_bytes() != kUnit) return false;
    if (kGroup == kTileBytes) return plan.row_bytes() % kTileBytes == 0;
    return plan.row_bytes() == kGroup && plan.extent(2) * kGroup % kTileBytes == 0;
  }

  RANKWISE_HOST_DEVICE void operator()(int64_t tile) const {
    const int64_t start = source.plan.SourceOf(tile * kTileBytes) - (kGroup - kUnit);
    Words<kTileBytes> loaded;
    LoadVectors(source.data + start, kVectors, loaded);
    const Words<kTileBytes> reversed = Reversed<kUnit, kGroup>(loaded);
    for (int i = 0; i < kVectors; ++i) output[kVectors * tile + i] = VectorOf(reversed, i);
  }
};

class Launcher {
 public:
  Launcher(const ReverseSource& source, void* output, Stream stream)
      : source_(source), output_(output), stream_(stream) {}

  void Run() const {
    const bool tiled =
        Tiles<16, 16>() ||                                                       // Long units.
        Tiles<1, 16>() || Tiles<2, 16>() || Tiles<4, 16>() || Tiles<8, 16>() ||  // Last axis.
        Tiles<3, 48>() || Tiles<6, 48>() || Tiles<12, 48>() ||  // Pixels of three channels.
        Tiles<1, 3>() || Tiles<2, 6>() || Tiles<4, 12>() ||     // The channels themselves.
        Tiles<1, 4>() || Tiles<2, 8>();                         // Four channels.
    if (!tiled) Windows<1>(CellBytesOf(source_.plan));
  }

 private:
  static bool IsAligned(const void* pointer) {
    return reinterpret_cast<uintptr_t>(pointer) % kVectorBytes == 0;
  }

  template <int kUnit, int kGroup>
  bool Tiles() const {
    using Kernel = MoveTiles<kUnit, kGroup>;
    if (!IsAligned(source_.data) || !IsAligned(output_) || !Kernel::Suits(source_.plan)) {
      return false;
    }
    Launch(Kernel{source_, static_cast<Vector<uint32_t>*>(output_)},
           source_.bytes / Kernel::kTileBytes, stream_);
    return true;
  }

  // Finds the kernel for `cell_bytes` among those from kCell on.
  template <int kCell>
  void Windows(int64_t cell_bytes) const {
    if (cell_bytes == kCell) {
      LaunchGenerate(ReadWindows<kCell>(source_), 0, static_cast<uint8_t*>(output_), source_.bytes,
                     stream_);
    } else if constexpr (kCell + 1 < kVectorBytes) {
      Windows<kCell + 1>(cell_bytes);
    }
  }

  ReverseSource source_;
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
