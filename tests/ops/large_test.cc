// Each op beyond 2^32 elements. On a GPU this needs 33 GiB; on the CPU, little but page tables.

#include <sys/mman.h>
#include <unistd.h>

#include <system_error>

#include "rankwise/ops/randperm.h"
#include "rankwise/ops/range.h"
#include "rankwise/ops/reverse_v2.h"
#include "tests/ops/support.h"

namespace rankwise::test {
namespace {

constexpr int64_t kTwoTo32 = int64_t{1} << 32;
constexpr int64_t kSize = kTwoTo32 + 5;

// Where an index of 32 bits would go wrong. The windows mirror each other.
constexpr int64_t kWindow = 300;
constexpr int64_t kWindowStarts[] = {0, (kSize - kWindow) / 2, (kSize - kWindow + 1) / 2,
                                     kSize - kWindow};

// kSize elements, of which only the windows are sure to keep what is written. On the CPU, the rest
// of its addresses all lead to one small block.
class HugeTensor {
 public:
  explicit HugeTensor(DType dtype) {
    if (TargetLocation() == Location::kGpu) {
      view_ = on_gpu_ = Tensor::Empty({kSize}, dtype);
      return;
    }
    mapped_ = (kSize * SizeOf(dtype) / kBlock + 1) * kBlock;
    auto* const memory = static_cast<char*>(Map(nullptr, mapped_, MAP_PRIVATE | MAP_ANONYMOUS, -1));
    const int block = memfd_create("block", 0);
    if (ftruncate(block, kBlock) != 0) throw std::system_error(errno, std::system_category());
    for (int64_t at = 0; at < mapped_; at += kBlock) {
      const auto is_here = [&](int64_t start) {
        return start * SizeOf(dtype) < at + kBlock && (start + kWindow) * SizeOf(dtype) > at;
      };
      if (std::ranges::none_of(kWindowStarts, is_here)) {
        Map(memory + at, kBlock, MAP_SHARED | MAP_FIXED | MAP_POPULATE, block);
      }
    }
    close(block);
    view_ = TensorView(memory, dtype, {kSize}, Location::kCpu);
  }
  ~HugeTensor() {
    if (mapped_ > 0) munmap(view_.data(), mapped_);
  }

  const TensorView& view() const { return view_; }
  TensorView Window(int64_t start) const { return view_.Slice(start, start + kWindow); }

 private:
  static constexpr int64_t kBlock = int64_t{8} << 20;

  static void* Map(void* address, int64_t bytes, int flags, int file) {
    void* const memory =
        mmap(address, bytes, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, file, 0);
    if (memory == MAP_FAILED) throw std::system_error(errno, std::system_category());
    return memory;
  }

  Tensor on_gpu_;
  TensorView view_;
  int64_t mapped_ = 0;
};

TEST(BeyondTwoTo32, RangeAndRandperm) {
  const HugeTensor output(DType::kInt64);  // Shared, since mapping it takes longer than the ops.
  Range(0, kSize, 1, output.view());
  for (const int64_t start : kWindowStarts) {
    const std::vector<int64_t> values = output.Window(start).ToVector<int64_t>();
    for (int64_t i = 0; i < kWindow; ++i) ASSERT_EQ(values[i], start + i);
  }
  Randperm(kSize, output.view(), {.seed = 1});
  for (const int64_t start : kWindowStarts) {
    EXPECT_EQ(output.Window(start).ToVector<int64_t>(),
              RandpermSlice({start, start + kWindow, kSize, 1}, {.location = Location::kCpu})
                  .ToVector<int64_t>());
  }
}

TEST(BeyondTwoTo32, ReverseV2) {
  const HugeTensor input(DType::kUInt8);
  const HugeTensor output(DType::kUInt8);
  for (const int64_t start : kWindowStarts) Copy(RandomBytes(kWindow, start), input.Window(start));
  const Shape pixels = {kSize / 3, 3};
  for (const bool keep_channels : {false, true}) {
    ReverseV2(input.view().Reshape(pixels),
              keep_channels ? std::vector<int64_t>{0} : std::vector<int64_t>{0, 1},
              output.view().Reshape(pixels));
    for (const int64_t start : kWindowStarts) {
      const Bytes written = BytesOf(output.Window(start));
      const int64_t mirror = kSize - kWindow - start;
      const Bytes source = BytesOf(input.Window(mirror));
      for (int64_t i = 2; i < kWindow - 2; ++i) {
        const int64_t channel = (start + i) % 3;
        ASSERT_EQ(written[i], source[kWindow - 1 - i + (keep_channels ? 2 * channel - 2 : 0)]);
      }
    }
  }
}

}  // namespace
}  // namespace rankwise::test
