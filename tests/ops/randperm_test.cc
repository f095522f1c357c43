#include "rankwise/ops/randperm.h"

#include <rapidcheck.h>

#include <numeric>

#include "ops/randperm_plan.h"
#include "rankwise/context/context.h"
#include "tests/ops/support.h"

namespace rankwise::test {
namespace {

using testing::ElementsAre;
using Values = std::vector<int64_t>;

constexpr DType kIntegers[] = {DType::kInt8,  DType::kInt16,  DType::kInt32,  DType::kInt64,
                               DType::kUInt8, DType::kUInt16, DType::kUInt32, DType::kUInt64};

Values Order(int64_t n, uint64_t seed) { return Randperm(n, {.seed = seed}).ToVector<int64_t>(); }

template <class T>
bool IsPermutation(const std::vector<T>& values) {
  std::vector<bool> seen(values.size());
  for (const T value : values) {
    if (static_cast<uint64_t>(value) >= seen.size() || seen[value]) return false;
    seen[value] = true;
  }
  return true;
}

// The formula, one element at a time, then the padding, as the bytes of `dtype`.
Bytes Reference(const PermutationSlice& slice, DType dtype, int64_t padding = 0, int pad = 0) {
  const internal::Permutation permutation = internal::MakePermutation(slice.n, slice.seed);
  Bytes bytes;
  for (int64_t i = slice.begin; i < slice.end + padding; ++i) {
    const uint64_t value =
        i < slice.end ? std::visit([i](const auto& at) { return at(i); }, permutation) : pad;
    for (int byte = 0; byte < SizeOf(dtype); ++byte) bytes.push_back(value >> 8 * byte);
  }
  return bytes;
}

template <class T>
void ExpectPadded(int n, int64_t max_length, int pad) {
  const Tensor result =
      Randperm(Tensor::From({n}), {.dtype = kDTypeOf<T>, .max_length = max_length, .pad = pad});
  EXPECT_EQ(result.location(), TargetLocation());
  EXPECT_TRUE(IsPermutation(result.Slice(0, n).ToVector<T>()));
  EXPECT_EQ(result.Slice(n, result.size()).ToVector<T>(), std::vector<T>(max_length - n, pad));
}

TEST(Randperm, PadsAPermutationInEveryIntegerType) {
  ExpectPadded<int8_t>(5, 8, -1);
  ExpectPadded<int16_t>(3, 3, 0);
  ExpectPadded<int32_t>(2, 4, -6);
  ExpectPadded<int64_t>(4, 12, 128);
  ExpectPadded<uint8_t>(5, 8, 1);
  ExpectPadded<uint16_t>(8, 8, 0);
  ExpectPadded<uint32_t>(3, 4, 8);
  ExpectPadded<uint64_t>(5, 5, 4);
  ExpectPadded<int32_t>(0, 3, 7);
  EXPECT_THAT(Randperm(1, {.dtype = DType::kUInt64, .max_length = 2, .pad = UINT64_MAX})
                  .ToVector<uint64_t>(),
              ElementsAre(0, UINT64_MAX));
}

TEST(Randperm, IsAPermutationOnBothSidesOfEverySwitch) {
  for (int64_t n = 0; n < 600; ++n) ASSERT_TRUE(IsPermutation(Order(n, n))) << n;
  for (const int64_t n : {1023, 1024, 1025, 4096, 4097, 60000, 1 << 20, (1 << 20) + 1}) {
    EXPECT_TRUE(IsPermutation(Order(n, 3))) << n;
  }
}

TEST(Randperm, FillsATypeAndNoMore) {
  ExpectPadded<uint8_t>(256, 256, -1);  // A pad that is not written need not fit.
  ExpectPadded<int8_t>(128, 130, -128);
  ExpectPadded<uint16_t>(65536, 65537, 9);
  EXPECT_THAT([] { Randperm(257, {.dtype = DType::kUInt8}); },
              Fails<ValueError>("uint8 cannot hold 256"));
  EXPECT_THAT([] { Randperm(129, {.dtype = DType::kInt8}); },
              Fails<ValueError>("int8 cannot hold 128"));
  EXPECT_THAT([] { Randperm(2, {.dtype = DType::kUInt64, .max_length = 3}); },
              Fails<ValueError>("pad (-1) does not fit uint64"));
}

TEST(Randperm, RefusesBadArguments) {
  EXPECT_THAT([] { Randperm(2, {.max_length = 1}); },
              Fails<RuntimeError>("n (2) cannot exceed max_length_ (1)"));
  EXPECT_THAT([] { Randperm(-1); }, Fails<ValueError>("not -1"));
  EXPECT_THAT([] { Randperm(kMaxPermutationSize + 1); }, Fails<ValueError>("2^62"));
  EXPECT_THAT([] { Randperm(kMaxPermutationSize); }, Fails<ValueError>("2^59"));
  EXPECT_THAT([] { Randperm(0, {.max_length = -1}); }, Fails<ValueError>("max_length"));
  EXPECT_THAT([] { Randperm(2.0); }, Fails<TypeError>("n must be an integer"));
  EXPECT_THAT([] { Randperm(2, {.pad = 0.5}); }, Fails<TypeError>("pad must be an integer"));
  EXPECT_THAT([] { Randperm(0, {.dtype = DType::kFloat32}); }, Fails<TypeError>("not float32"));
  EXPECT_THAT([] { Randperm(0, {.dtype = DType::kBool}); }, Fails<TypeError>("not bool"));
  EXPECT_THAT([] { Randperm(Tensor::From({1, 2})); }, Fails<ValueError>("one element"));
  Values three(3);
  EXPECT_THAT([&] { Randperm(2, three); }, Fails<ValueError>("the output has 3"));
  EXPECT_THAT([&] { RandpermSlice({.end = 2, .n = 5}, three); }, Fails<ValueError>("output has 3"));
  for (const PermutationSlice& slice :
       {PermutationSlice{-1, 2, 5}, PermutationSlice{3, 2, 5}, PermutationSlice{2, 6, 5}}) {
    EXPECT_THAT([&] { RandpermSlice(slice); }, Fails<ValueError>("does not lie in"));
  }
}

TEST(Randperm, DrawsANewSeedForEachCallRepeatably) {
  const auto draw_two = [] {
    const Values first = Randperm(100).ToVector<int64_t>();
    return std::pair(first, Randperm(100).ToVector<int64_t>());
  };
  SetContext({.seed = 11});
  const auto draws = draw_two();
  EXPECT_NE(draws.first, draws.second);
  SetContext({.seed = 11});
  Order(100, 5);  // A seeded call leaves the generator alone.
  EXPECT_EQ(draw_two(), draws);
  SetContext({.seed = -1});
  EXPECT_NE(draw_two(), draws);
}

// Saved samplers depend on these values. A change that alters them breaks users' checkpoints.
TEST(Randperm, KeepsItsOrderForEver) {
  EXPECT_THAT(Order(10, 0), ElementsAre(9, 2, 5, 7, 4, 8, 1, 0, 6, 3));
  const std::pair<int64_t, uint64_t> digests[] = {{256, 0x9025f12f554fc7da},
                                                  {257, 0xe81e7c535fa952c2},
                                                  {4096, 0xec2a056b1e8191ee},
                                                  {4097, 0xa787be2f99ec4fd8},
                                                  {60000, 0x889c4af98ac67dfd},
                                                  {1 << 20, 0x4d931554b5c69cc4},
                                                  {(1 << 20) + 1, 0x69f407126c4a115d},
                                                  {1 << 30, 0x43bcab3fde5b247e},
                                                  {(1 << 30) + 1, 0xe9f9693305648383},
                                                  {10'000'000'000, 0x98855148afa99236},
                                                  {kMaxPermutationSize, 0x7f7a4a08557629c2}};
  for (const auto& [n, expected] : digests) {
    const Tensor tail = RandpermSlice({std::max<int64_t>(0, n - 5000), n, n, 7});
    uint64_t digest = 0;
    for (const int64_t value : tail.ToVector<int64_t>()) digest = digest * 1000003 + value;
    EXPECT_EQ(digest, expected) << n;
  }
}

TEST(Randperm, MatchesItsFormulaInAnyTypeAndAlignment) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    const DType dtype = *rc::gen::elementOf(std::vector(kIntegers, std::end(kIntegers)));
    const int64_t n = *rc::gen::inRange(0, SizeOf(dtype) == 1 ? 129 : 5000);
    const int64_t padding = *rc::gen::inRange(0, 40);
    const int64_t offset = *rc::gen::inRange(0, 17);
    const Bytes expected = Reference({0, n, n, seed}, dtype, padding, 77);
    OnEveryBackend([&](Location location) {
      const GuardedOutput output({n + padding}, dtype, offset, location);
      Randperm(n, output.view(), {.max_length = n + padding, .pad = 77, .seed = seed});
      RC_ASSERT(output.Read() == expected);
    });
  }));
}

TEST(RandpermSlice, MatchesItsFormulaAtAnySize) {
  std::mt19937_64 random(2);
  for (int bits = 1; bits <= 62; ++bits) {
    const int64_t top = int64_t{1} << bits;
    for (const int64_t n : {top, top / 2 + 1, top - static_cast<int64_t>(random() % (top / 2))}) {
      const int64_t count = std::min<int64_t>(n, random() % 2500);
      const int64_t begin = n == top ? n - count : random() % (n - count + 1);
      const PermutationSlice slice{begin, begin + count, n, random()};
      const DType dtype = bits <= 32 && bits % 2 == 0 ? DType::kUInt32 : DType::kInt64;
      const Bytes expected = Reference(slice, dtype);
      OnEveryBackend([&](Location location) {
        const GuardedOutput output({count}, dtype, bits % 5, location);
        RandpermSlice(slice, output.view());
        EXPECT_TRUE(output.Read() == expected) << n;
      });
    }
  }
}

TEST(RandpermSlice, PiecesMakeTheWhole) {
  for (const int64_t n : {200, 300'001}) {
    Values joined;
    for (int64_t piece = 0; piece < 7; ++piece) {
      const Values values =
          RandpermSlice({n * piece / 7, n * (piece + 1) / 7, n, 9}).ToVector<int64_t>();
      joined.insert(joined.end(), values.begin(), values.end());
    }
    EXPECT_TRUE(joined == Order(n, 9)) << n;
  }
}

TEST(Divisor, AgreesWithDivision) {
  std::mt19937_64 random(3);
  for (int trial = 0; trial < 100000; ++trial) {
    const auto value = std::max<int64_t>(1, random() >> (1 + trial % 63));
    const auto number = static_cast<int64_t>(random() >> 1);
    for (const int64_t tried : {number, number / value * value, INT64_MAX / value * value - 1}) {
      ASSERT_EQ(internal::Divisor(value).Divide(tried), tried / value) << tried << " / " << value;
    }
  }
}

}  // namespace
}  // namespace rankwise::test
