#include <algorithm>

#include "ops/randperm_plan.h"
#include "runtime/cpu/thread_pool.h"

// Highway compiles this file once for each instruction set. The loops are plain, so that they can
// call the formula that the GPU runs, and are shaped for the compiler to vectorise.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/randperm_loop.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rankwise::internal::cpu::HWY_NAMESPACE {

// Loops run over whole groups, which leaves them no remainder.
constexpr int kGroup = 32;
constexpr int kBlock = 32 * kGroup;

constexpr int WholeGroups(int count) { return (count + kGroup - 1) / kGroup * kGroup; }

// Cells of the cipher's grid, few enough to stay in the first-level cache. Taking them all through
// one round before the next hides the latency of its multiplications.
template <class Word>
struct Cells {
  alignas(64) Word rows[kBlock + kGroup];
  alignas(64) Word columns[kBlock + kGroup];
};

// Cells `first` to `first + count - 1`, and harmless ones up to a whole group.
template <class Word>
void Enumerate(const FeistelCipher<Word>& cipher, int64_t first, int count, Cells<Word>& cells) {
  Word row = 0;
  Word column = 0;
  cipher.Split(first, row, column);
  const int64_t columns = cipher.columns;
  for (int at = 0; at < WholeGroups(count);) {
    for (int lane = 0; lane < kGroup; ++lane) {
      cells.rows[at + lane] = row;
      cells.columns[at + lane] = static_cast<Word>(column + lane);
    }
    if (columns - column > kGroup) {
      at += kGroup;
      column += kGroup;
    } else {
      at += static_cast<int>(columns - column);
      column = 0;
      ++row;
    }
  }
}

// Not inlined, or the compiler fuses several rounds into one long chain.
template <class Word>
HWY_NOINLINE void RotateAll(Word* HWY_RESTRICT positions, const Word* HWY_RESTRICT lines, int count,
                            typename FeistelCipher<Word>::Key key, Word side) {
  for (int group = 0; group < count; group += kGroup) {
    for (int64_t i = group; i < int64_t{group} + kGroup; ++i) {
      positions[i] = FeistelCipher<Word>::Rotate(positions[i], lines[i], key, side);
    }
  }
}

template <class Word>
void Encrypt(const FeistelCipher<Word>& cipher, int count, Cells<Word>& cells) {
  cipher.ForEachRound(cells.rows, cells.columns,
                      [count](Word* positions, const Word* lines, auto key, Word side) {
                        RotateAll(positions, lines, count, key, side);
                      });
}

// Encrypts the cells that lie beyond n again, together, until none does. They are all in the grid's
// last row, so about one in sqrt(n).
template <class Word>
HWY_NOINLINE void WalkCycles(const FeistelCipher<Word>& cipher, int count, Cells<Word>& cells) {
  Word last_row = 0;
  Word first_beyond = 0;
  cipher.Split(cipher.n, last_row, first_beyond);
  if (last_row == cipher.rows) return;  // The grid has exactly n cells.
  const auto is_beyond = [&](int i) {
    return static_cast<Word>((cells.rows[i] == last_row) & (cells.columns[i] >= first_beyond));
  };
  uint16_t places[kBlock];
  int strays = 0;
  for (int group = 0; group < count; group += kGroup) {
    uint32_t found = 0;
    for (int lane = 0; lane < kGroup; ++lane) found |= uint32_t{is_beyond(group + lane)} << lane;
    for (; found != 0; found &= found - 1) {
      const int place = group + std::countr_zero(found);
      if (place < count) places[strays++] = place;
    }
  }
  Cells<Word> again;
  while (strays > 0) {
    for (int i = 0; i < WholeGroups(strays); ++i) {
      const int place = places[i < strays ? i : 0];
      again.rows[i] = cells.rows[place];
      again.columns[i] = cells.columns[place];
    }
    Encrypt(cipher, strays, again);
    int left = 0;
    for (int i = 0; i < strays; ++i) {
      cells.rows[places[i]] = again.rows[i];
      cells.columns[places[i]] = again.columns[i];
      if (is_beyond(places[i])) places[left++] = places[i];
    }
    strays = left;
  }
}

template <class Word, class T>
void WriteValues(const FeistelCipher<Word>& HWY_RESTRICT cipher, int64_t first,
                 T* HWY_RESTRICT output, int64_t total) {
  Cells<Word> cells;
  for (int64_t done = 0; done < total; done += kBlock) {
    const int count = static_cast<int>(std::min<int64_t>(kBlock, total - done));
    Enumerate(cipher, first + done, count, cells);
    Encrypt(cipher, count, cells);
    WalkCycles(cipher, count, cells);
    for (int i = 0; i < count; ++i) {
      output[done + i] = static_cast<T>(cipher.Join(cells.rows[i], cells.columns[i]));
    }
  }
}

template <class T>
void WriteValues(const PermutationTable& table, int64_t first, T* output, int64_t total) {
  std::copy_n(table.values + first, total, output);
}

void WritePermutationPart(const RandpermPlan& plan, const TensorView& output, int64_t begin,
                          int64_t end) {
  VisitFormula(plan.permutation, output.dtype(), [&]<class T>(const auto& formula, T) {
    T* const elements = static_cast<T*>(output.data());
    const int64_t pad_begin = std::clamp(plan.count, begin, end);
    if (pad_begin > begin) {
      WriteValues(formula, plan.begin + begin, elements + begin, pad_begin - begin);
    }
    std::fill(elements + pad_begin, elements + end, static_cast<T>(plan.pad));
  });
}

}  // namespace rankwise::internal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankwise::internal::cpu {

HWY_EXPORT(WritePermutationPart);

void WritePermutation(const RandpermPlan& plan, const TensorView& output) {
  constexpr int64_t kElementsPerThread = 1 << 16;
  ParallelFor(output.size(), kElementsPerThread, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(WritePermutationPart)(plan, output, begin, end);
  });
}

}  // namespace rankwise::internal::cpu
#endif
