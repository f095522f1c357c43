#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>

// Statistical tests of a seeded shuffle. They use the seeds 0, 1, 2, ..., which are what people
// type and the hardest case for a key schedule.
namespace rankwise::test {

// Writes elements [begin, begin + output.size()) of the permutation of `n` for `seed`.
using Shuffler =
    std::function<void(int64_t n, uint64_t seed, int64_t begin, std::span<int64_t> output)>;

// Each statistic's distance from what a uniform shuffle gives, in standard deviations.
using Scores = std::map<std::string, double>;

// Whether all n! orders are equally frequent.
Scores ScoreOrders(const Shuffler& shuffle, int n, int64_t trials);

// Position by value, differences, descents, fixed points, cycles, parity and consecutive seeds.
Scores ScoreWholes(const Shuffler& shuffle, int64_t n, int64_t trials);

// What short slices can show of a permutation too large to hold.
Scores ScoreSlices(const Shuffler& shuffle, int64_t n, int64_t trials);

}  // namespace rankwise::test
