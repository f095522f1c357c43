#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/range_plan.h"

namespace rankwise::internal {
namespace {

constexpr uint64_t kTooMany = uint64_t{1} << 60;

// What computing high - low rounds away, by Knuth's two-sum.
double LostInDifference(double high, double low) {
  const double difference = high - low;
  const double low_share = high - difference;
  return (high - (difference + low_share)) + (low_share - low);
}

// The exact ceiling of (high - low) / step for whole numbers of any magnitude.
uint64_t CountWholeSteps(double low, double high, double step) {
  // Halving is exact, and keeps the distance finite.
  low /= 2;
  high /= 2;
  step /= 2;
  const double distance = high - low;
  if (distance < step) return 1;
  if (distance / step >= kTooMany) return kTooMany;
  // In units of the step's last bit, the step and the distance are integers below 2^114.
  const int unit = std::ilogb(step) - (std::numeric_limits<double>::digits - 1);
  const auto in_units = [unit](double value) {
    return static_cast<__int128_t>(std::ceil(std::ldexp(value, -unit)));
  };
  return (in_units(distance) + in_units(LostInDifference(high, low)) - 1) / in_units(step) + 1;
}

template <class Float>
double Ulp(Float value) {
  using Limits = std::numeric_limits<Float>;
  return std::ldexp(double{Limits::epsilon()},
                    std::ilogb(std::max(std::abs(value), Limits::min())));
}

template <class Float>
uint64_t CountFloatSteps(Float start, Float limit, Float delta) {
  const double step = std::abs(delta);
  const double low = std::min(start, limit);
  const double high = std::max(start, limit);
  if (std::trunc(start) == start && std::trunc(limit) == limit && std::trunc(delta) == delta) {
    return CountWholeSteps(low, high, step);
  }
  const double distance = high - low;
  const double count = std::max(1.0, std::ceil(distance / step));
  if (count >= kTooMany) return kTooMany;
  // A last element that lies within the inputs' own rounding of the limit is the limit.
  const double last = count - 1;
  // The rounded gap suits a limit computed as start + k * delta. Decimal inputs need the exact one:
  // for -7.2, -210.9, -0.21 the rounding alone exceeds the doubt.
  const double gap = std::min(distance - last * step,
                              std::fma(-last, step, distance) + LostInDifference(high, low));
  const double doubt = (Ulp(start) + Ulp(limit) + last * Ulp(delta)) / 2;
  return static_cast<uint64_t>(last >= 1 && gap <= std::min(doubt, step / 2) ? last : count);
}

}  // namespace

uint64_t CountSteps(int64_t start, int64_t limit, int64_t delta) {
  const uint64_t distance = static_cast<uint64_t>(std::max(start, limit)) - std::min(start, limit);
  const uint64_t step = delta > 0 ? delta : -static_cast<uint64_t>(delta);
  return (distance - 1) / step + 1;
}

uint64_t CountSteps(float start, float limit, float delta) {
  return CountFloatSteps(start, limit, delta);
}

uint64_t CountSteps(double start, double limit, double delta) {
  return CountFloatSteps(start, limit, delta);
}

}  // namespace rankwise::internal
