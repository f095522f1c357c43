// The GPU's general kernel falls back on single bytes where its vector path refuses. Results cannot
// show how often that happens, so this asks the vector path itself, on the host.

#include "ops/cuda/reverse_windows.h"

#include <gtest/gtest.h>

#include <cstring>

#include "tests/ops/support.h"

namespace rankwise::internal::gpu {
namespace {

// For bytes of shape (rows, units, unit), reversed along the middle axis.
ReversePlan PlanOfRows(int64_t rows, int64_t units, int64_t unit) {
  return {.rank = 3,
          .origin = (units - 1) * unit,
          .dims = {{Divisor(unit), 1}, {Divisor(units), -unit}, {Divisor(rows), units * unit}}};
}

template <int kCell>
void ExpectVectorsAwayFromTheEnds(const ReverseSource& source) {
  if (CellBytesOf(source.plan) != kCell) {
    if constexpr (kCell + 1 < kVectorBytes) return ExpectVectorsAwayFromTheEnds<kCell + 1>(source);
    FAIL() << "no kernel takes this plan";
  }
  constexpr int kEdgeBytes = 64;
  const ReadWindows<kCell> formula(source);
  for (int64_t first = 0; first + kVectorBytes <= source.bytes; ++first) {
    uint8_t expected[kVectorBytes];
    bool near_an_end = false;
    for (int i = 0; i < kVectorBytes; ++i) {
      const int64_t from = source.plan.SourceOf(first + i);
      expected[i] = source.data[from];
      near_an_end |= from < kEdgeBytes || from >= source.bytes - kEdgeBytes;
    }
    Vector<uint32_t> vector;
    if (formula.TryVectorAt(first, vector)) {
      ASSERT_EQ(std::memcmp(&vector, expected, kVectorBytes), 0) << "at byte " << first;
    } else {
      ASSERT_TRUE(near_an_end) << "single bytes are loaded for byte " << first;
    }
  }
}

TEST(ReverseWindows, LoadVectorsExceptAtTheEndsOfTheInput) {
  for (int64_t unit = 1; unit <= 17; ++unit) {
    for (int64_t units = 2; units <= 17; ++units) {
      SCOPED_TRACE(testing::Message() << units << " units of " << unit << " bytes");
      const int64_t rows = 2 + 400 / (unit * units);
      const int64_t bytes = rows * units * unit;
      const int64_t skipped = (unit + units) % kVectorBytes;
      const test::Bytes memory = test::RandomBytes(skipped + bytes, bytes);
      ExpectVectorsAwayFromTheEnds<1>({PlanOfRows(rows, units, unit), &memory[skipped], bytes});
    }
  }
}

}  // namespace
}  // namespace rankwise::internal::gpu
