#include "rankwise/ops/reverse_v2.h"

#include <rapidcheck.h>

#include <cstring>
#include <numeric>

#include "tests/ops/support.h"

namespace rankwise::test {
namespace {

using testing::ElementsAre;
using Axes = std::vector<int64_t>;

constexpr DType kWidths[] = {DType::kUInt8, DType::kFloat16, DType::kFloat32, DType::kInt64};

// Reverses one axis after another, by swapping slices.
Bytes Reference(Bytes bytes, const Shape& shape, const Axes& axes) {
  for (const int64_t given : axes) {
    const int axis = static_cast<int>(given < 0 ? given + shape.rank() : given);
    if (bytes.empty()) break;
    int64_t block = std::ssize(bytes);
    for (int outer = 0; outer < axis; ++outer) block /= shape[outer];
    const int64_t slice = block / shape[axis];
    for (auto start = bytes.begin(); start != bytes.end(); start += block) {
      for (int64_t i = 0; i < shape[axis] / 2; ++i) {
        std::swap_ranges(start + i * slice, start + (i + 1) * slice,
                         start + block - (i + 1) * slice);
      }
    }
  }
  return bytes;
}

bool MatchesReference(const Shape& shape, const Axes& axes, DType dtype, int64_t input_offset = 0,
                      int64_t output_offset = 0) {
  // The input ends with its allocation, where sanitizers notice a read too many.
  const int64_t skipped = input_offset * SizeOf(dtype);
  const Bytes bytes = RandomBytes(skipped + shape.elements() * SizeOf(dtype), shape.elements());
  const Bytes expected = Reference({bytes.begin() + skipped, bytes.end()}, shape, axes);
  bool matches = true;
  OnEveryBackend([&](Location location) {
    const Tensor memory = Tensor::From(bytes, {.location = location});
    const ConstTensorView input(memory.data<uint8_t>() + skipped, dtype, shape, location);
    const GuardedOutput output(shape, dtype, output_offset, location);
    ReverseV2(input, axes, output.view());
    matches &= output.Read() == expected;
  });
  return matches;
}

TEST(ReverseV2, ReversesTheAxesItIsGiven) {
  const Tensor matrix = Tensor::From({1, 2, 3, 4, 5, 6}).Reshape({2, 3});
  EXPECT_THAT(ReverseV2(matrix, {0}).ToVector<int>(), ElementsAre(4, 5, 6, 1, 2, 3));
  EXPECT_THAT(ReverseV2(matrix, {-1}).ToVector<int>(), ElementsAre(3, 2, 1, 6, 5, 4));
  EXPECT_THAT(ReverseV2(matrix, {1, 0}).ToVector<int>(), ElementsAre(6, 5, 4, 3, 2, 1));
  EXPECT_THAT(ReverseV2(matrix, {}).ToVector<int>(), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_EQ(ReverseV2(matrix, {0}).shape(), matrix.shape());
}

TEST(ReverseV2, TakesEveryDType) {
  for (int code = 0; code <= static_cast<int>(DType::kFloat64); ++code) {
    const auto dtype = static_cast<DType>(code);
    for (const Axes& axes : {Axes{0}, Axes{1}, Axes{2}, Axes{2, -2}, Axes{-3, 1, 2}}) {
      EXPECT_TRUE(MatchesReference({3, 4, 5}, axes, dtype)) << dtype;
    }
    EXPECT_TRUE(MatchesReference({4}, {0}, dtype)) << dtype;
    EXPECT_TRUE(MatchesReference({4}, {-1}, dtype)) << dtype;
  }
}

TEST(ReverseV2, KeepsEmptyTensorsAndScalars) {
  EXPECT_EQ(ReverseV2(Tensor::Empty({2, 0, 3}, DType::kBool), {0, 1}).shape(), Shape({2, 0, 3}));
  EXPECT_THAT(ReverseV2(Tensor::From({7}).Reshape({}), {}).ToVector<int>(), ElementsAre(7));
}

TEST(ReverseV2, RefusesBadAxesEvenWhenEmpty) {
  for (const Shape& shape : {Shape{1, 2, 3, 2, 5}, Shape{1, 2, 0, 2, 5}}) {
    const Tensor input = Tensor::Zeros(shape, DType::kInt32);
    for (const Axes& axes : {Axes{0, 1, 2, 1}, Axes{-2, -1, 3}}) {
      EXPECT_THAT([&] { ReverseV2(input, axes); },
                  Fails<ValueError>("'axis' cannot contain duplicate dimensions"));
    }
    for (const int64_t axis : {int64_t{5}, int64_t{-6}, int64_t{1} << 32}) {
      EXPECT_THAT([&] { ReverseV2(input, {axis}); }, Fails<ValueError>("outside [-5, 5)"));
    }
  }
}

TEST(ReverseV2, RefusesAnOutputThatDoesNotSuit) {
  const Tensor memory = Tensor::Zeros({12}, DType::kInt32);
  const Tensor input = memory.Slice(0, 6).Reshape({2, 3});
  EXPECT_THAT([&] { ReverseV2(input, {0}, input); }, Fails<ValueError>("overlap"));
  EXPECT_THAT([&] { ReverseV2(input, {0}, memory.Slice(5, 11)); }, Fails<ValueError>("overlap"));
  EXPECT_THAT([&] { ReverseV2(input, {0}, memory.Slice(6, 12).Reshape({3, 2})); },
              Fails<ValueError>("the output has [3, 2]"));
  std::vector<float> floats(6);
  EXPECT_THAT([&] { ReverseV2(input, {0}, floats); }, Fails<TypeError>("float32"));
}

TEST(ReverseV2, WritesBesideItsInputUnlessToldOtherwise) {
  const std::vector<int> values = {1, 2, 3};
  EXPECT_EQ(ReverseV2(values, {0}).location(), Location::kCpu);
  const Tensor on_target = ReverseV2(values, {0}, {.location = TargetLocation()});
  EXPECT_EQ(on_target.location(), TargetLocation());
  EXPECT_THAT(on_target.ToVector<int>(), ElementsAre(3, 2, 1));
  std::vector<int> back(3);
  ReverseV2(on_target, {0}, back);
  EXPECT_EQ(back, values);
}

// Widths on both sides of each vector size and tile, with every short inner run.
TEST(ReverseV2, MatchesAReferenceOnImages) {
  for (const DType dtype : kWidths) {
    for (const int64_t channels : {1, 2, 3, 4, 5, 11, 17, 33}) {
      for (const int64_t width : {7, 16, 37}) {
        for (const Axes& axes : {Axes{0}, Axes{1}, Axes{2}, Axes{0, 2}}) {
          const Shape shape = {3, width, channels};
          EXPECT_TRUE(MatchesReference(shape, axes, dtype, width == 37 ? 1 : 0))
              << dtype << shape << testing::PrintToString(axes);
        }
      }
    }
  }
}

TEST(ReverseV2, MatchesAReferenceOnAnyShapeAxesAndAlignment) {
  const auto pick = [](int end) { return *rc::gen::resize(100, rc::gen::inRange(0, end)); };
  const auto property = [&] {
    std::vector<int64_t> dims(pick(Shape::kMaxRank + 1));
    Axes axes;
    int64_t room = 20000;
    for (int64_t axis = std::ssize(dims) - 1; axis >= 0; --axis) {
      dims[axis] = std::min<int64_t>(room, 1 + pick(pick(4) == 0 ? 130 : 4));
      room /= dims[axis];
      if (pick(2) == 0) axes.push_back(axis - pick(2) * std::ssize(dims));
    }
    const DType dtype = kWidths[pick(4)];
    const int64_t input_offset = pick(2) * pick(17);
    RC_ASSERT(MatchesReference(dims, axes, dtype, input_offset, pick(2) * pick(17)));
  };
  EXPECT_TRUE(rc::check(property));
  EXPECT_TRUE(MatchesReference({2, 3, 2, 3, 2, 3, 2, 3}, {1, 3, 5, 7}, DType::kInt64));
  EXPECT_TRUE(MatchesReference({2, 3, 2, 3, 2, 3, 2, 3}, {0, 2, 4, 6}, DType::kUInt8));
}

TEST(ReverseV2, MatchesAReferenceOnManyShortRows) {
  std::mt19937 random(4);
  for (int trial = 0; trial < 150; ++trial) {
    std::vector<int64_t> dims;
    Axes axes;
    for (int64_t room = 10000 + random() % 30000; room > 1; room /= dims.back()) {
      dims.push_back(dims.size() == 7 ? room : 2 + random() % (trial % 2 == 0 ? 5 : 40));
      if (random() % 2 == 0) axes.push_back(-std::ssize(dims));
    }
    std::ranges::reverse(dims);
    EXPECT_TRUE(MatchesReference(dims, axes, kWidths[trial % 3], trial % 5, trial % 7))
        << Shape(dims) << testing::PrintToString(axes);
  }
}

// Every way to fill less than a vector with a row, and every short unit in a longer row. The rows
// lie side by side in long stretches, or in pairs and threes that are themselves reversed.
TEST(ReverseV2, MatchesAReferenceOnEveryShortUnitAndRow) {
  std::mt19937 random(5);
  for (int64_t unit = 1; unit <= 16; ++unit) {
    for (int64_t units = 2; (units - 2) * unit <= 16; ++units) {
      for (const int64_t rows : {2, 3, 41}) {
        const Shape shape = {3, 1 + 40 / rows, rows, units, unit};
        const int64_t input_offset = random() % 16;
        const int64_t output_offset = random() % 16;
        EXPECT_TRUE(MatchesReference(shape, {1, 3}, DType::kUInt8, input_offset, output_offset))
            << shape << " at " << input_offset << " and " << output_offset;
      }
    }
  }
}

TEST(ReverseV2, MatchesAReferenceWithThreadsAndBeyondTheCache) {
  EXPECT_TRUE(MatchesReference({21, 223, 225, 3}, {2}, DType::kUInt8, 1, 2));
  EXPECT_TRUE(MatchesReference({7, 200'003, 3}, {0, 2}, DType::kFloat32, 0, 1));
  EXPECT_TRUE(MatchesReference({5, 3'400'001}, {0}, DType::kUInt8, 3, 5));
  EXPECT_TRUE(MatchesReference({53'001, 9, 3, 3}, {1, 3}, DType::kInt32, 1, 0));
  EXPECT_TRUE(MatchesReference({2'100'001}, {0}, DType::kInt64));
}

}  // namespace
}  // namespace rankwise::test
