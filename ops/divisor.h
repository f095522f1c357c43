#pragma once

#include <bit>
#include <cstdint>

#include "rankwise/runtime/host_device.h"

namespace rankwise::internal {

// Divides by multiplying, since a GPU has no instruction for it. Both numbers lie in [0, 2^63).
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t value)
      : value_(value),
        shift_(std::bit_width(static_cast<uint64_t>(value - 1))),
        reciprocal_(((__uint128_t{1} << (63 + shift_)) + value - 1) / value) {}

  RANKWISE_HOST_DEVICE int64_t value() const { return value_; }
  RANKWISE_HOST_DEVICE int64_t Divide(int64_t number) const {
    const uint64_t twice = static_cast<uint64_t>(number) << 1;
    return static_cast<int64_t>(static_cast<uint64_t>(__uint128_t{twice} * reciprocal_ >> 64) >>
                                shift_);
  }

 private:
  int64_t value_ = 1;
  int shift_ = 0;
  uint64_t reciprocal_ = uint64_t{1} << 63;  // 2^(63 + shift) / value, rounded up.
};

}  // namespace rankwise::internal
