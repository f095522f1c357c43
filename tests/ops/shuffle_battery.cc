#include "tests/ops/shuffle_battery.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

namespace rankwise::test {
namespace {

using Order = std::vector<int64_t>;

// Wilson and Hilferty's normal approximation.
double ChiSquareScore(double statistic, double freedom) {
  const double variance = 2 / (9 * freedom);
  return (std::cbrt(statistic / freedom) - (1 - variance)) / std::sqrt(variance);
}

// Counts of equally likely outcomes.
class Histogram {
 public:
  explicit Histogram(int64_t outcomes) : counts_(outcomes) {}
  void Add(int64_t outcome) { ++counts_[outcome]; }

  double Score() const {
    const double expected = std::reduce(counts_.begin(), counts_.end(), 0.0) / counts_.size();
    double statistic = 0;
    for (const int count : counts_) statistic += (count - expected) * (count - expected) / expected;
    return ChiSquareScore(statistic, counts_.size() - 1.0);
  }

 private:
  std::vector<int> counts_;
};

// Samples of a quantity whose mean and variance are known.
class Samples {
 public:
  Samples(double mean, double variance) : mean_(mean), deviation_(std::sqrt(variance)) {}
  void Add(double value) {
    const double score = (value - mean_) / deviation_;
    sum_ += score;
    squares_ += score * score;
    ++count_;
  }

  double MeanScore() const { return sum_ / std::sqrt(count_); }
  double SpreadScore() const { return ChiSquareScore(squares_, count_); }  // If nearly normal.

 private:
  double mean_;
  double deviation_;
  double sum_ = 0;
  double squares_ = 0;
  double count_ = 0;
};

// Whether the class of a position says anything about the class of its value.
class Contingency {
 public:
  static constexpr int kClasses = 64;

  template <class ClassOf>
  Contingency(int64_t n, const ClassOf& class_of) : classes_(n) {
    for (int64_t i = 0; i < n; ++i) ++sizes_[classes_[i] = class_of(i)];
  }

  void Add(const Order& order) {
    for (size_t i = 0; i < order.size(); ++i) ++counts_[classes_[i]][classes_[order[i]]];
    ++trials_;
  }

  double Score() const {
    const double n = classes_.size();
    double statistic = 0;
    for (int position = 0; position < kClasses; ++position) {
      for (int value = 0; value < kClasses; ++value) {
        const double expected = trials_ * sizes_[position] * sizes_[value] / n;
        statistic += std::pow(counts_[position][value] - expected, 2) / expected;
      }
    }
    return ChiSquareScore(statistic * (n - 1) / n, (kClasses - 1) * (kClasses - 1));
  }

 private:
  std::vector<uint8_t> classes_;
  double sizes_[kClasses] = {};
  int counts_[kClasses][kClasses] = {};
  double trials_ = 0;
};

int64_t CountCycles(const Order& order) {
  std::vector<uint32_t> next(order.begin(), order.end());
  constexpr uint32_t kSeen = UINT32_MAX;
  int64_t cycles = 0;
  for (size_t start = 0; start < next.size(); ++start) {
    cycles += next[start] != kSeen;
    for (size_t i = start; next[i] != kSeen;) i = std::exchange(next[i], kSeen);
  }
  return cycles;
}

// Positions this far apart share a column of the cipher's grid, which is where it is weakest.
int64_t GridSide(int64_t n) {
  return 2 * static_cast<int64_t>(std::ceil(std::sqrt(static_cast<long double>(n)) / 2));
}

int64_t Difference(int64_t from, int64_t to, int64_t n) { return to - from + (to < from ? n : 0); }

}  // namespace

Scores ScoreOrders(const Shuffler& shuffle, int n, int64_t trials) {
  int64_t orders = 1;
  for (int i = 2; i <= n; ++i) orders *= i;
  Histogram seen(orders);
  Order order(n);
  for (int64_t seed = 0; seed < trials; ++seed) {
    shuffle(n, seed, 0, order);
    int64_t number = 0;  // In the factorial number system.
    for (int i = 0; i < n; ++i) {
      const auto is_less = [&](int64_t later) { return later < order[i]; };
      number = number * (n - i) + std::count_if(order.begin() + i, order.end(), is_less);
    }
    seen.Add(number);
  }
  return {{"orders", seen.Score()}};
}

Scores ScoreWholes(const Shuffler& shuffle, int64_t n, int64_t trials) {
  double harmonic = 0;
  double harmonic_squares = 0;
  for (int64_t i = 1; i <= n; ++i) {
    harmonic += 1.0 / i;
    harmonic_squares += 1.0 / i / i;
  }
  const int64_t side = GridSide(n);
  const double middle = (n - 1) / 2.0;
  Contingency coarse(n, [n](int64_t i) { return i * Contingency::kClasses / n; });
  Contingency fine(n, [](int64_t i) { return i % Contingency::kClasses; });
  Histogram neighbours(n - 1);
  Histogram across_rows(n - 1);
  Samples descents(middle, (n + 1) / 12.0);
  Samples fixed_points(1, 1);
  Samples cycles(harmonic, harmonic - harmonic_squares);
  Samples parity(0.5, 0.25);
  Samples agreements(1, 1);
  Samples correlation(0, 1.0 / (n - 1));

  Order order(n);
  Order previous(n);
  shuffle(n, 0, 0, previous);
  for (int64_t seed = 1; seed <= trials; ++seed, order.swap(previous)) {
    shuffle(n, seed, 0, order);
    coarse.Add(order);
    fine.Add(order);
    int64_t falling = 0;
    int64_t fixed = 0;
    int64_t agreeing = 0;
    double covariance = 0;
    for (int64_t i = 0; i < n; ++i) {
      if (i >= 1) neighbours.Add(Difference(order[i - 1], order[i], n) - 1);
      if (i >= side) across_rows.Add(Difference(order[i - side], order[i], n) - 1);
      falling += i >= 1 && order[i] < order[i - 1];
      fixed += order[i] == i;
      agreeing += order[i] == previous[i];
      covariance += (order[i] - middle) * (previous[i] - middle) / n;
    }
    descents.Add(falling);
    fixed_points.Add(fixed);
    agreements.Add(agreeing);
    correlation.Add(covariance / ((n * n - 1) / 12.0));
    const int64_t count = CountCycles(order);
    cycles.Add(count);
    parity.Add((n - count) % 2);
  }
  return {{"position by value", coarse.Score()},
          {"position by value, low bits", fine.Score()},
          {"differences of neighbours", neighbours.Score()},
          {"differences across rows", across_rows.Score()},
          {"descents", descents.MeanScore()},
          {"spread of descents", descents.SpreadScore()},
          {"fixed points", fixed_points.MeanScore()},
          {"cycles", cycles.MeanScore()},
          {"parity", parity.MeanScore()},
          {"agreement of consecutive seeds", agreements.MeanScore()},
          {"correlation of consecutive seeds", correlation.MeanScore()},
          {"spread of that correlation", correlation.SpreadScore()}};
}

Scores ScoreSlices(const Shuffler& shuffle, int64_t n, int64_t trials) {
  constexpr int64_t kLength = 1024;
  constexpr int64_t kBins = 4096;
  const int64_t side = GridSide(n);
  std::map<std::string, Histogram> histograms;
  const auto tally = [&](const std::string& name, const Order& from, const Order& to) {
    Histogram& high = histograms.try_emplace(name + ", high bits", kBins).first->second;
    Histogram& low = histograms.try_emplace(name + ", low bits", kBins).first->second;
    for (int64_t i = 0; i < kLength; ++i) {
      const int64_t difference = Difference(from[i], to[i], n);
      high.Add(static_cast<int64_t>(__int128_t{difference} * kBins / n));
      low.Add(difference % kBins);
    }
  };
  const auto slice = [&](int64_t seed, int64_t begin) {
    Order values(kLength);
    shuffle(n, seed, begin, values);
    return values;
  };
  for (int64_t seed = 0; seed < trials; ++seed) {
    const Order first = slice(seed, 0);
    tally("first values", Order(kLength), first);
    tally("last values", Order(kLength), slice(seed, n - kLength));
    tally("differences of neighbours", first, slice(seed, 1));
    tally("differences across rows", first, slice(seed, side));
    tally("differences of consecutive seeds", first, slice(seed + 1, 0));
  }
  Scores scores;
  for (const auto& [name, histogram] : histograms) scores[name] = histogram.Score();
  return scores;
}

}  // namespace rankwise::test
