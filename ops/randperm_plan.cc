#include "ops/randperm_plan.h"

#include <cmath>

namespace rankwise::internal {
namespace {

// Steele, Lea and Flood's SplitMix64.
class SplitMix {
 public:
  explicit SplitMix(uint64_t seed) : state_(seed) {}

  uint64_t Next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  // By Lemire's method: rejecting a few products makes every result equally likely.
  uint64_t Below(uint64_t bound) {
    while (true) {
      const __uint128_t product = __uint128_t{Next()} * bound;
      const auto low = static_cast<uint64_t>(product);
      if (low >= bound || low >= -bound % bound) return static_cast<uint64_t>(product >> 64);
    }
  }

 private:
  uint64_t state_;
};

PermutationTable DrawTable(int64_t n, SplitMix random) {
  PermutationTable table{};
  for (int64_t i = 1; i < n; ++i) {  // Fisher and Yates's shuffle, inside out.
    const uint64_t other = random.Below(i + 1);
    table.values[i] = table.values[other];
    table.values[other] = static_cast<uint8_t>(i);
  }
  return table;
}

// Two cells of a line keep their distance with probability side^(-rounds / 2), against
// side^-2 by chance, so short sides need more rounds.
int RoundsFor(int64_t n) {
  if (n <= 1 << 12) return 16;
  return n <= 1 << 20 ? 12 : 8;
}

int64_t CeilSqrt(int64_t n) {
  auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(n))) - 1;
  while (root * root < n) ++root;
  return root;
}

template <class Word>
FeistelCipher<Word> DrawCipher(int64_t n, SplitMix random) {
  // Rotating a line of odd length is an even permutation, so one side must be even.
  const int64_t columns = (CeilSqrt(n) + 1) / 2 * 2;
  FeistelCipher<Word> cipher{.n = static_cast<typename FeistelCipher<Word>::Wide>(n),
                             .rows = static_cast<Word>((n + columns - 1) / columns),
                             .columns = static_cast<Word>(columns),
                             .by_columns = Divisor(columns),
                             .rounds = RoundsFor(n),
                             .keys = {}};
  for (int round = 0; round < cipher.rounds; ++round) {
    const uint64_t bits = random.Next();
    cipher.keys[round] = {static_cast<Word>(bits | 1), static_cast<Word>(bits >> 32)};
  }
  return cipher;
}

}  // namespace

uint64_t DeriveSeed(uint64_t seed, uint64_t index) {
  return SplitMix(SplitMix(seed).Next() ^ index).Next();
}

Permutation MakePermutation(int64_t n, uint64_t seed) {
  const SplitMix random(DeriveSeed(seed, n));
  if (n <= PermutationTable::kMaxSize) return DrawTable(n, random);
  if (n <= FeistelCipher<uint16_t>::kMaxSize) return DrawCipher<uint16_t>(n, random);
  return DrawCipher<uint32_t>(n, random);
}

}  // namespace rankwise::internal
