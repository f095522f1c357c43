#pragma once

#include <chrono>
#include <cstdint>

namespace rankwise::internal {

using Clock = std::chrono::steady_clock;

// Paces a polling loop: it spins briefly, then yields the core, then sleeps. A sleep is a small
// share of the time already waited, so that waking late costs little.
class Backoff {
 public:
  enum class Style : uint8_t {
    kSpin,   // Whoever is awaited has a core of its own.
    kYield,  // Ranks outnumber cores.
    kSleep,  // Nobody is in a hurry.
  };

  explicit Backoff(Style style) : style_(style), spins_left_(style == Style::kSpin ? kSpins : 0) {}

  // Returns whether the wait has become long enough to sleep.
  bool Pause() {
    if (spins_left_ == 0) return YieldOrSleep();
    --spins_left_;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
    return false;
  }

 private:
  static constexpr int kSpins = 512;
  bool YieldOrSleep();

  Style style_;
  int spins_left_;
  Clock::time_point start_ = {};
};

}  // namespace rankwise::internal
