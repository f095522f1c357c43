#include "rankwise/ops/range.h"

#include <rapidcheck.h>

#include <cmath>
#include <limits>

#include "tests/ops/support.h"

namespace rankwise::test {
namespace {

using testing::DoubleEq;
using testing::ElementsAre;
using testing::FloatEq;

constexpr int64_t kMin64 = std::numeric_limits<int64_t>::min();
constexpr int64_t kMax64 = std::numeric_limits<int64_t>::max();

// Runs Range on plain values and on tensors, which must agree.
template <class T>
std::vector<T> Elements(T start, T limit, T delta, const RangeOptions& options = {}) {
  const Tensor plain = Range(start, limit, delta, options);
  const Tensor boxed =
      Range(Tensor::From({start}), Tensor::From({limit}), Tensor::From({delta}), options);
  EXPECT_EQ(plain.location(), TargetLocation());
  EXPECT_EQ(boxed.location(), TargetLocation());
  EXPECT_TRUE(BytesOf(plain) == BytesOf(boxed));
  return plain.ToVector<T>();
}

template <class T>
std::vector<T> Reference(T start, T delta, int64_t length) {
  std::vector<T> values(length);
  for (int64_t i = 0; i < length; ++i) {
    if constexpr (std::integral<T>) {
      values[i] = static_cast<T>(start + __int128_t{i} * delta);
    } else {
      values[i] = static_cast<T>(std::fma(static_cast<double>(i), double{delta}, double{start}));
    }
  }
  return values;
}

template <class T>
bool MatchesReference(T start, T limit, T delta, int64_t offset) {
  const int64_t length = RangeLength(start, limit, delta);
  const Bytes expected = BytesOf(Reference(start, delta, length));
  bool matches = true;
  OnEveryBackend([&](Location location) {
    const GuardedOutput output({length}, kDTypeOf<T>, offset, location);
    Range(start, limit, delta, output.view());
    matches &= output.Read() == expected;
  });
  return matches;
}

TEST(Range, CountsIntegersUpAndDown) {
  EXPECT_THAT(Elements(2, 5, 1), ElementsAre(2, 3, 4));
  EXPECT_THAT(Elements(-24, 1, 4), ElementsAre(-24, -20, -16, -12, -8, -4, 0));
  EXPECT_THAT(Elements(8, 1, -1), ElementsAre(8, 7, 6, 5, 4, 3, 2));
  EXPECT_THAT(Elements(3, -11, -5), ElementsAre(3, -2, -7));
}

TEST(Range, CountsFloatsUpAndDown) {
  EXPECT_THAT(Elements(2.3F, 5.5F, 1.2F), ElementsAre(FloatEq(2.3F), FloatEq(3.5F), FloatEq(4.7F)));
  EXPECT_THAT(Elements(-4.F, -1.F, 1.5F), ElementsAre(-4, -2.5));
  EXPECT_THAT(Elements(8.F, 1.F, -1.F), ElementsAre(8, 7, 6, 5, 4, 3, 2));
  EXPECT_THAT(Elements(1.5F, -1.F, -18.9F), ElementsAre(1.5));
}

TEST(Range, LeavesOutALastElementThatIsTheLimit) {
  const struct {
    double start, limit, delta;
    int64_t length;
  } cases[] = {{1000.04, 1001.04, 0.01, 100}, {100, 101, 0.001, 1000}, {1, 8000, 0.01, 799900},
               {-12000, -12053, -1, 53},      {1, 1.3, 0.1, 3},        {0, 0.3, 0.1, 3}};
  for (const auto& [start, limit, delta, length] : cases) {
    EXPECT_EQ(RangeLength(start, limit, delta), length);
    const std::vector<float> values = Elements<float>(start, limit, delta, {.maxlen = length});
    ASSERT_EQ(std::ssize(values), length);
    double worst = 0;
    for (int64_t i = 0; i < length; ++i) {
      const double exact = start + i * delta;
      worst = std::max(worst, std::abs(values[i] - exact) / std::max(1.0, std::abs(exact)));
    }
    EXPECT_LT(worst, 1e-6);
  }
}

TEST(Range, AccumulatesNoErrorAndHasNoAbsoluteTolerance) {
  const std::vector<float> values = Elements(-10.F, 10.F, 0.01F);
  ASSERT_EQ(values.size(), 2000);
  EXPECT_FLOAT_EQ(values.back(), 9.99F);
  EXPECT_THAT(Elements(0.F, 1e-10F, 1.F), ElementsAre(0));
  EXPECT_EQ(RangeLength(0.0, 1e-320, 1e300), 1);
}

TEST(Range, NeverOverflows) {
  EXPECT_THAT(Elements(1136033460, -2110457150, -1849827689), ElementsAre(1136033460, -713794229));
  EXPECT_THAT(Elements<int64_t>(0, 137, 9223372036854775672), ElementsAre(0));
  EXPECT_THAT(Elements(kMax64, kMin64, kMin64), ElementsAre(kMax64, -1));
  EXPECT_THAT(Elements(kMin64, kMax64, kMax64), ElementsAre(kMin64, -1, kMax64 - 1));
  EXPECT_THAT(Elements(-0x1p1023, 0x1.8p1023, 0x1p1023), ElementsAre(-0x1p1023, 0, 0x1p1023));
}

TEST(Range, CountsWholeFloatsExactly) {
  EXPECT_EQ(RangeLength(0.F, 16777216.F, 3.F), 5592406);
  EXPECT_EQ(RangeLength(0.0, 0x1p200, 0x1p198), 4);
  EXPECT_EQ(RangeLength(-1.0, 0x1p200, 0x1p198), 5);
  EXPECT_EQ(RangeLength(-1.0, 0x1p58, 1.0), (int64_t{1} << 58) + 1);
  EXPECT_TRUE(rc::check([](int64_t first, int64_t second, uint32_t stride) {
    const double start = std::min(first, second) / 2;  // NOLINT(bugprone-integer-division)
    const double limit = std::max(first, second) / 2;  // NOLINT(bugprone-integer-division)
    const int64_t delta = int64_t{stride} + 32;
    RC_ASSERT(RangeLength(start, limit, delta) ==
              RangeLength(static_cast<int64_t>(start), static_cast<int64_t>(limit), delta));
  }));
}

TEST(Range, GivesDecimalRangesTheirDecimalLength) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const double scale = std::pow(10.0, 1 + random() % 3);
    const int start = static_cast<int>(random() % 20001) - 10000;
    const int delta = static_cast<int>(1 + random() % 99) * (random() % 2 == 0 ? 1 : -1);
    const int length = static_cast<int>(1 + random() % 1000);
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      ASSERT_EQ(RangeLength(start / scale, (start + length * delta) / scale, delta / scale,
                            {.dtype = dtype}),
                length)
          << dtype << " " << start << " " << delta << " / " << scale;
    }
  }
}

TEST(Range, IsEmptyFromALimitToItself) {
  EXPECT_EQ(Range(7, 7, -1).shape(), Shape({0}));
  EXPECT_EQ(Range(0.5, 0.5, 1.0).shape(), Shape({0}));
  EXPECT_THAT([] { Range(7, 7, 0); }, Fails<RuntimeError>("delta cannot be equal to zero"));
}

TEST(Range, RefusesRangesThatNeverEndOrAreTooLong) {
  EXPECT_THAT([] { Range(0, 5, 0); }, Fails<RuntimeError>("delta cannot be equal to zero"));
  EXPECT_THAT([] { Range(20, 5, 1); },
              Fails<RuntimeError>("delta cannot be positive when limit < start"));
  EXPECT_THAT([] { Range(2, 5, -4); },
              Fails<RuntimeError>("delta cannot be negative when limit > start"));
  EXPECT_THAT([] { Range(2, 5, 1, {.maxlen = 2}); },
              Fails<RuntimeError>("number of elements in the output exceeds maxlen"));
  EXPECT_THAT([] { Range(kMin64, kMax64, 1); }, Fails<RuntimeError>("2^59"));
  EXPECT_THAT([] { Range(0.0, 1e300, 1.0); }, Fails<RuntimeError>("2^59"));
  EXPECT_THAT([] { Range(-1e308, 1e308, 0.5); }, Fails<RuntimeError>("2^59"));
}

TEST(Range, RefusesBadArguments) {
  EXPECT_THAT([] { Range(0, 0, 1, {.maxlen = 0}); }, Fails<ValueError>("maxlen must be positive"));
  EXPECT_THAT([] { Range(0, 5, 1, {.maxlen = -1}); }, Fails<ValueError>("maxlen must be positive"));
  EXPECT_THAT([] { Range(NAN, 1, 1); }, Fails<ValueError>("start must be finite"));
  EXPECT_THAT([] { Range(0, INFINITY, 1); }, Fails<ValueError>("limit must be finite"));
  EXPECT_THAT([] { Range(0, 1, -INFINITY); }, Fails<ValueError>("delta must be finite"));
  EXPECT_THAT([] { Range(0, 5, 1, {.dtype = DType::kInt8}); }, Fails<TypeError>("not int8"));
  EXPECT_THAT([] { Range(0, Tensor::From({1, 2}), 1); }, Fails<ValueError>("one element"));
  EXPECT_THAT([] { Range(Tensor::From({0}), Tensor::From({1.F}), 1); },
              Fails<TypeError>("float32"));
}

TEST(Range, ConvertsPlainValuesWithoutChangingIntegers) {
  EXPECT_EQ(Range(0, size_t{3}, 1).dtype(), DType::kInt64);
  EXPECT_EQ(Range(0, 1, 0.5F).dtype(), DType::kFloat32);
  EXPECT_THAT(Range(0.F, 1, 0.4).ToVector<double>(), ElementsAre(0, 0.4, DoubleEq(0.8)));
  EXPECT_EQ(Range(0, Tensor::From({1.F}), 0.1).dtype(), DType::kFloat32);
  EXPECT_THAT([] { Range(0, 16777217, 1.F); },
              Fails<ValueError>("(16777217) does not fit float32"));
  EXPECT_THAT([] { Range(0, UINT64_MAX, 1); }, Fails<ValueError>("does not fit int64"));
  EXPECT_THAT([] { Range(0, 1e39, 1, {.dtype = DType::kFloat32}); }, Fails<ValueError>("not fit"));
  EXPECT_THAT([] { Range(0, Tensor::From({5}), 0.5); }, Fails<TypeError>("delta is float64"));
}

TEST(Range, WritesWhereItIsTold) {
  std::vector<int64_t> mine(3);
  Range(4, 7, 1, mine);
  EXPECT_THAT(mine, ElementsAre(4, 5, 6));
  EXPECT_THAT([&] { Range(0, 4, 1, mine); }, Fails<ValueError>("4 elements, but the output has 3"));
  EXPECT_THAT([&] { Range(0, 3, 1, mine, {.dtype = DType::kInt32}); }, Fails<TypeError>("int64"));
  EXPECT_THAT([&] { Range(0, 3, 1, mine, {.location = Location::kGpu}); },
              Fails<ValueError>("CPU"));
  EXPECT_EQ(Range(0, 3, 1, {.location = Location::kCpu}).location(), Location::kCpu);
  EXPECT_EQ(Range(0, Tensor::From({3}, {.location = Location::kCpu}), 1).location(),
            Location::kCpu);
}

template <class T>
void CheckRandomRange(int32_t first, int16_t stride, uint64_t seed) {
  RC_PRE(stride != 0);
  const T divisor = std::integral<T> ? 2 : 77;
  const T start = static_cast<T>(first) / divisor;
  const T delta = std::integral<T> ? stride : stride / divisor;
  const T limit = start + static_cast<T>(seed % 700) * delta;
  RC_ASSERT(MatchesReference(start, limit, delta, seed / 700 % 17));
}

TEST(Range, MatchesItsFormulaAtAnyLengthAndAlignment) {
  EXPECT_TRUE(rc::check(CheckRandomRange<int32_t>));
  EXPECT_TRUE(rc::check(CheckRandomRange<int64_t>));
  EXPECT_TRUE(rc::check(CheckRandomRange<float>));
  EXPECT_TRUE(rc::check(CheckRandomRange<double>));
}

TEST(Range, MatchesItsFormulaWithThreadsAndBeyondTheCache) {
  EXPECT_TRUE(MatchesReference(5, 3'000'000, 3, 1));
  EXPECT_TRUE(MatchesReference(-0.7F, 850'000.F, 0.1F, 3));
  EXPECT_TRUE(MatchesReference<int64_t>(9, -4'200'000, -1, 1));
}

}  // namespace
}  // namespace rankwise::test
