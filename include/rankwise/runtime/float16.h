#pragma once

#include <cstdint>
#include <cstring>

#include "rankwise/runtime/host_device.h"

namespace rankwise {
namespace internal {

// std::bit_cast, which device code lacks.
template <class To, class From>
RANKWISE_HOST_DEVICE inline To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(to));
  return to;
}

}  // namespace internal

// Storage for 16-bit floats. Conversions round to nearest, ties to even, and keep NaN and infinity.
// They only select between values, so that loops over them vectorise.

// IEEE 754 binary16.
struct Float16 {
  uint16_t bits;

  Float16() = default;
  RANKWISE_HOST_DEVICE explicit Float16(float value) {
    const auto word = internal::BitCast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffff;
    // The unit in the last place of 0.5 is 2^-24, so this sum rounds to a subnormal's precision.
    const uint32_t subnormal =
        internal::BitCast<uint32_t>(internal::BitCast<float>(magnitude) + 0.5F) & 0x7ff;
    const uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    uint32_t half = magnitude < (113U << 23) ? subnormal : normal;
    half = magnitude >= (143U << 23) ? 0x7c00 : half;
    half = magnitude > 0x7f800000 ? 0x7e00 | (magnitude >> 13 & 0x3ff) : half;
    bits = static_cast<uint16_t>((word >> 16 & 0x8000) | half);
  }
  RANKWISE_HOST_DEVICE explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    const auto subnormal =
        internal::BitCast<uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224U << 23 : 112U << 23);
    return internal::BitCast<float>((bits & 0x8000U) << 16 |
                                    (magnitude < 0x400 ? subnormal : normal));
  }
  bool operator==(const Float16& other) const { return float{*this} == float{other}; }
};

// The upper half of a float32.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  RANKWISE_HOST_DEVICE explicit BFloat16(float value) {
    const auto word = internal::BitCast<uint32_t>(value);
    const bool is_nan = static_cast<int32_t>(word & 0x7fffffff) > 0x7f800000;
    bits =
        static_cast<uint16_t>((is_nan ? word | 0x400000 : word + 0x7fff + (word >> 16 & 1)) >> 16);
  }
  RANKWISE_HOST_DEVICE explicit operator float() const {
    return internal::BitCast<float>(uint32_t{bits} << 16);
  }
  bool operator==(const BFloat16& other) const { return float{*this} == float{other}; }
};

}  // namespace rankwise
