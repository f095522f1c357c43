#include "rankwise/runtime/float16.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>

namespace rankwise {
namespace {

template <class T>
class Half : public testing::Test {
 protected:
  static constexpr int kFractionBits = std::is_same_v<T, Float16> ? 10 : 7;
  static constexpr int kInfinity = 0x7fff >> kFractionBits << kFractionBits;

  // The definition of the format. For kInfinity it gives the next power of two.
  static double Value(int bits) {
    const int bias = kInfinity >> kFractionBits >> 1;
    const int exponent = bits >> kFractionBits;
    const int fraction = bits % (1 << kFractionBits) + (exponent > 0 ? 1 << kFractionBits : 0);
    return std::ldexp(fraction, std::max(exponent, 1) - bias - kFractionBits);
  }
  static float Widen(int bits) { return float{std::bit_cast<T>(static_cast<uint16_t>(bits))}; }
};
using Halves = testing::Types<Float16, BFloat16>;
TYPED_TEST_SUITE(Half, Halves);

TYPED_TEST(Half, EveryFiniteValueConvertsExactly) {
  for (int bits = 0; bits < this->kInfinity; ++bits) {
    const auto value = static_cast<float>(this->Value(bits));
    ASSERT_EQ(std::bit_cast<uint32_t>(this->Widen(bits)), std::bit_cast<uint32_t>(value));
    ASSERT_EQ(std::bit_cast<uint32_t>(this->Widen(bits | 0x8000)), std::bit_cast<uint32_t>(-value));
    ASSERT_EQ(TypeParam(value).bits, bits);
    ASSERT_EQ(TypeParam(-value).bits, bits | 0x8000);
  }
}

TYPED_TEST(Half, EveryMidpointRoundsToEvenAndItsNeighboursToNearest) {
  for (int bits = 0; bits < this->kInfinity; ++bits) {
    const auto middle = static_cast<float>((this->Value(bits) + this->Value(bits + 1)) / 2);
    ASSERT_EQ(TypeParam(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(TypeParam(middle).bits, bits + bits % 2);
    ASSERT_EQ(TypeParam(-middle).bits, (bits + bits % 2) | 0x8000);
    ASSERT_EQ(TypeParam(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
}

TYPED_TEST(Half, KeepsInfinityAndNaN) {
  EXPECT_EQ(this->Widen(this->kInfinity), INFINITY);
  EXPECT_EQ(TypeParam(-INFINITY).bits, this->kInfinity | 0x8000);
  EXPECT_EQ(TypeParam(std::numeric_limits<float>::max()).bits, this->kInfinity);
  for (int bits = this->kInfinity + 1; bits < 0x8000; ++bits) {
    ASSERT_TRUE(std::isnan(this->Widen(bits))) << bits;
  }
  for (const uint32_t nan : {0x7f800001U, 0x7fc00000U, 0x7fffffffU, 0xffffffffU}) {
    EXPECT_TRUE(std::isnan(float{TypeParam(std::bit_cast<float>(nan))})) << nan;
  }
  EXPECT_FALSE(TypeParam(NAN) == TypeParam(NAN));
  EXPECT_TRUE(TypeParam(0.0F) == TypeParam(-0.0F));
}

}  // namespace
}  // namespace rankwise
