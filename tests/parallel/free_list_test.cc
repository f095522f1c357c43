#include "parallel/cpu/shm/free_list.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <vector>

namespace rankwise::internal {
namespace {

TEST(FreeList, AgreesWithAMapOfEveryByte) {
  EXPECT_TRUE(rc::check([](const std::vector<uint8_t>& steps) {
    constexpr int64_t kBytes = 200;
    FreeList list;
    list.Give(0, kBytes);
    std::vector<int> used(kBytes);
    std::vector<std::pair<int64_t, int64_t>> pieces;
    for (const uint8_t step : steps) {
      if (step % 3 == 0 && !pieces.empty()) {
        const auto piece = pieces.begin() + step / 3 % std::ssize(pieces);
        list.Give(piece->first, piece->second);
        std::fill_n(used.begin() + piece->first, piece->second, 0);
        pieces.erase(piece);
        continue;
      }
      const int64_t bytes = step % 40 + 1;
      const std::optional<int64_t> start = list.Take(bytes);
      RC_ASSERT(start.has_value() ==
                (std::search_n(used.begin(), used.end(), bytes, 0) != used.end()));
      if (!start) continue;
      RC_ASSERT(std::count(used.begin() + *start, used.begin() + *start + bytes, 0) == bytes);
      std::fill_n(used.begin() + *start, bytes, 1);
      pieces.emplace_back(*start, bytes);
    }
  }));
}

}  // namespace
}  // namespace rankwise::internal
