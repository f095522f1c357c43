#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/backoff.h"

namespace rankwise::internal {

// Learns whether a second way to move bytes beats the usual one, where that depends on what a rank
// cannot see. It tries both at first, and the slower again now and then, for each doubling of size.
class Autotuner {
 public:
  struct Rules {
    int64_t least_bytes;
    float margin;     // The second way must be this many times as fast.
    uint32_t streak;  // The moves in one trial, whose first ones find memory cold.
  };
  explicit Autotuner(Rules rules) : rules_(rules) {}

  bool Covers(int64_t bytes) const { return bytes >= rules_.least_bytes; }

  // Chooses the way for a move that it covers. True is the second.
  bool Choose(int64_t bytes);
  // The time between these two is the cost of the way that was chosen last.
  void Start() { start_ = Clock::now(); }
  void Stop();

 private:
  struct Record {
    std::array<float, 2> per_byte = {};
    uint64_t moves = 0;
    bool second_on_trial = false;
  };

  Rules rules_;
  std::array<Record, 6> by_size_;

  // The current move.
  float* cost_ = nullptr;
  bool is_trial_ = false;
  int64_t bytes_ = 0;
  Clock::time_point start_;
};

}  // namespace rankwise::internal
