#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <random>

#include "ops/randperm_plan.h"
#include "rankwise/ops/randperm.h"
#include "tests/ops/shuffle_battery.h"

namespace rankwise::test {
namespace {

using testing::Contains;
using testing::IsEmpty;
using testing::Key;
using Cipher = internal::FeistelCipher<uint16_t>;

// SHUFFLE_EFFORT multiplies the number of trials.
int64_t Effort() {
  const char* text = std::getenv("SHUFFLE_EFFORT");
  return text == nullptr ? 1 : std::stoi(text);
}

int64_t TrialsFor(int64_t n) { return Effort() * std::max<int64_t>(5, 2'000'000 / n); }

// A uniform shuffle strays this far on one statistic in 150,000.
Scores Failures(Scores scores) {
  std::erase_if(scores, [](const auto& entry) { return std::abs(entry.second) < 4.5; });
  return scores;
}

void Ours(int64_t n, uint64_t seed, int64_t begin, std::span<int64_t> output) {
  RandpermSlice({begin, begin + std::ssize(output), n, seed}, output);
}

void Standard(int64_t /*n*/, uint64_t seed, int64_t /*begin*/, std::span<int64_t> output) {
  static std::mt19937_64 random;
  if (seed == 0) random.seed(1);  // Seeding it for every trial would take longer than the trial.
  std::iota(output.begin(), output.end(), 0);
  std::shuffle(output.begin(), output.end(), random);
}

// Our cipher with fewer rounds, or on another grid.
Shuffler Weakened(int rounds, int columns) {
  return [=](int64_t n, uint64_t seed, int64_t begin, std::span<int64_t> output) {
    auto cipher = std::get<Cipher>(internal::MakePermutation(1000, seed));
    cipher.n = n;
    cipher.rows = (n + columns - 1) / columns;
    cipher.columns = columns;
    cipher.by_columns = internal::Divisor(columns);
    cipher.rounds = rounds;
    internal::cpu::WritePermutation({cipher, begin, std::ssize(output), 0}, output);
  };
}

void ExpectUniform(const Shuffler& shuffle) {
  for (int n = 2; n <= 7; ++n) {
    EXPECT_THAT(Failures(ScoreOrders(shuffle, n, Effort() * 100'000)), IsEmpty()) << n;
  }
  // Both sides of each change of method or rounds; squares, which walk no cycles, and their
  // successors, which walk the most.
  for (const int64_t n :
       {64, 255, 256, 257, 289, 1000, 4096, 4097, 60000, 1 << 20, (1 << 20) + 1}) {
    EXPECT_THAT(Failures(ScoreWholes(shuffle, n, TrialsFor(n))), IsEmpty()) << n;
  }
}

TEST(ShuffleBattery, PassesRandperm) { ExpectUniform(Ours); }

TEST(ShuffleBattery, PassesSlicesOfHugePermutations) {
  for (const int64_t n : {int64_t{500'000'003}, int64_t{1} << 30, (int64_t{1} << 30) + 1,
                          int64_t{10'000'000'000}, kMaxPermutationSize / 3, kMaxPermutationSize}) {
    EXPECT_THAT(Failures(ScoreSlices(Ours, n, Effort() * 500)), IsEmpty()) << n;
  }
}

TEST(ShuffleBattery, PassesTheStandardShuffle) { ExpectUniform(Standard); }

TEST(ShuffleBattery, FailsACipherWithTooFewRounds) {
  EXPECT_THAT(Failures(ScoreWholes(Weakened(4, 32), 1000, TrialsFor(1000))),
              Contains(Key("differences across rows")));
  EXPECT_THAT(Failures(ScoreSlices(Weakened(2, 1 << 15), 1 << 30, 500)),
              Contains(Key("differences across rows, low bits")));
}

TEST(ShuffleBattery, FailsACipherWithOddSides) {
  EXPECT_THAT(Failures(ScoreWholes(Weakened(16, 17), 289, TrialsFor(289))),
              Contains(Key("parity")));
}

TEST(ShuffleBattery, FailsACipherOnAFewValues) {
  EXPECT_THAT(Failures(ScoreOrders(Weakened(12, 2), 7, 100'000)), Contains(Key("orders")));
}

}  // namespace
}  // namespace rankwise::test
