#pragma once

#include <cstdint>
#include <type_traits>
#include <variant>

#include "ops/divisor.h"
#include "rankwise/runtime/host_device.h"
#include "rankwise/runtime/tensor_view.h"

// Randperm's formulas, for the CPU and the GPU. Checkpoints depend on the order that they give, so
// no constant or step here or in randperm_plan.cc may change.
namespace rankwise::internal {

// A whole small permutation, drawn exactly. A cipher on so few values is visibly uneven.
struct PermutationTable {
  static constexpr int kMaxSize = 256;
  uint8_t values[kMaxSize];

  RANKWISE_HOST_DEVICE uint64_t operator()(int64_t index) const { return values[index]; }
};

// A Feistel network on a grid of rows x columns >= n cells. Its rounds alternately rotate each
// column and each row by a keyed amount. A value that lands beyond n is encrypted again, which
// ends within its own cycle. Word holds twice a side, so that sums do not wrap.
template <class Word>
struct FeistelCipher {
  static constexpr int kBits = 8 * sizeof(Word);
  static constexpr int64_t kMaxSize = int64_t{1} << 2 * (kBits - 1);
  static constexpr int kMaxRounds = 16;
  using Wide = std::conditional_t<kBits == 16, uint32_t, uint64_t>;

  struct Key {
    Word factor;  // Odd.
    Word offset;
  };

  Wide n;
  Word rows;
  Word columns;
  Divisor by_columns;
  int rounds;  // Even.
  Key keys[kMaxRounds];

  // (position + a hash of `line`) modulo `side`.
  RANKWISE_HOST_DEVICE static Word Rotate(Word position, Word line, Key key, Word side) {
    constexpr auto kMixer = static_cast<Word>(kBits == 16 ? 0x9e3b : 0x9e3779b1);
    auto hash = static_cast<Word>(uint32_t{line} * key.factor + key.offset);
    hash ^= hash >> kBits / 2;
    hash = static_cast<Word>(uint32_t{hash} * kMixer);
    const auto sum = static_cast<Word>(position + static_cast<Word>(Wide{hash} * side >> kBits));
    const auto reduced = static_cast<Word>(sum - side);
    return reduced < sum ? reduced : sum;
  }

  // Calls `rotate` with Rotate's arguments for each round, on one cell or on arrays of them.
  template <class Words, class Rotation>
  RANKWISE_HOST_DEVICE void ForEachRound(Words& row, Words& column, const Rotation& rotate) const {
    for (int round = 0; round < rounds; round += 2) {
      rotate(row, column, keys[round], rows);
      rotate(column, row, keys[round + 1], columns);
    }
  }

  RANKWISE_HOST_DEVICE Wide Join(Word row, Word column) const {
    return Wide{row} * columns + column;
  }

  RANKWISE_HOST_DEVICE void Split(int64_t index, Word& row, Word& column) const {
    row = static_cast<Word>(by_columns.Divide(index));
    column = static_cast<Word>(index - Wide{row} * columns);
  }

  RANKWISE_HOST_DEVICE uint64_t operator()(int64_t index) const {
    Word row = 0;
    Word column = 0;
    Split(index, row, column);
    do {
      ForEachRound(row, column, [](Word& position, Word line, Key key, Word side) {
        position = Rotate(position, line, key, side);
      });
    } while (Join(row, column) >= n);
    return Join(row, column);
  }
};

// 16-bit words put twice as many elements in a vector.
using Permutation =
    std::variant<PermutationTable, FeistelCipher<uint16_t>, FeistelCipher<uint32_t>>;

Permutation MakePermutation(int64_t n, uint64_t seed);

// A seed for the `index`-th of a series of permutations, unrelated to those of nearby arguments.
uint64_t DeriveSeed(uint64_t seed, uint64_t index);

// What to write: `count` elements from `begin` on, then `pad` to the output's end.
struct RandpermPlan {
  Permutation permutation;
  int64_t begin;
  int64_t count;
  uint64_t pad;
};

// Calls `visit(T{})` with the unsigned type of `bytes` bytes.
template <class Visitor>
void VisitWidth(int64_t bytes, const Visitor& visit) {
  switch (bytes) {  // clang-format off
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    default: return visit(uint64_t{});
  }  // clang-format on
}

// Calls `visit(formula, T{})`, for only the pairs in which T can hold the formula's values.
template <class Visitor>
void VisitFormula(const Permutation& permutation, DType dtype, const Visitor& visit) {
  VisitWidth(SizeOf(dtype), [&]<class T>(T element) {
    if (const auto* table = std::get_if<PermutationTable>(&permutation)) {
      visit(*table, element);
    } else if (const auto* narrow = std::get_if<FeistelCipher<uint16_t>>(&permutation)) {
      if constexpr (sizeof(T) >= 2) visit(*narrow, element);
    } else if constexpr (sizeof(T) >= 4) {
      visit(std::get<FeistelCipher<uint32_t>>(permutation), element);
    }
  });
}

namespace cpu {
void WritePermutation(const RandpermPlan& plan, const TensorView& output);
}
namespace gpu {
void WritePermutation(const RandpermPlan& plan, const TensorView& output, Stream stream);
}

}  // namespace rankwise::internal
