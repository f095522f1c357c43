#pragma once

#include <cstdint>

namespace rankwise {

// A rank of the job. For where a tensor lives, see Location.
class Device {
 public:
  explicit Device(int32_t rank) : rank_(rank) {}

  int32_t rank() const { return rank_; }
  bool operator==(const Device&) const = default;

 private:
  int32_t rank_;
};

}  // namespace rankwise
