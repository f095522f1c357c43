#include "parallel/cpu/shm/autotuner.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace rankwise::internal {

bool Autotuner::Choose(int64_t bytes) {
  constexpr uint64_t kStreaksPerTrial = 64;
  const size_t doublings = std::bit_width(static_cast<uint64_t>(bytes / rules_.least_bytes)) - 1;
  Record& record = by_size_[std::min(doublings, by_size_.size() - 1)];
  const uint64_t streak = record.moves / rules_.streak;
  bool second = rules_.margin * record.per_byte[1] < record.per_byte[0];
  is_trial_ = streak == 1 || streak % kStreaksPerTrial == 0;
  if (record.moves++ % rules_.streak == 0 && is_trial_) {
    record.second_on_trial = streak < 2 ? streak == 1 : !second;
    record.per_byte[record.second_on_trial ? 1 : 0] = std::numeric_limits<float>::infinity();
  }
  if (is_trial_) second = record.second_on_trial;
  cost_ = &record.per_byte[second ? 1 : 0];
  bytes_ = bytes;
  return second;
}

void Autotuner::Stop() {
  const float cost = std::chrono::duration<float, std::nano>(Clock::now() - start_).count() /
                     static_cast<float>(bytes_);
  // One move that was interrupted must not count for much.
  *cost_ = is_trial_ ? std::min(*cost_, cost) : (7 * *cost_ + std::min(cost, 2 * *cost_)) / 8;
}

}  // namespace rankwise::internal
