#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace rankwise::internal {

// The holes in a range of positions, with best-fit allocation. Each call takes logarithmic time.
class FreeList {
 public:
  // Returns where the piece starts, or nothing if no hole is large enough.
  std::optional<int64_t> Take(int64_t bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) return std::nullopt;
    const auto [size, start] = *best;
    Remove(by_start_.find(start));
    if (size > bytes) Insert(start + bytes, size - bytes);
    return start;
  }

  // Joins the piece with the holes that touch it.
  void Give(int64_t start, int64_t bytes) {
    if (const auto after = by_start_.find(start + bytes); after != by_start_.end()) {
      bytes += after->second;
      Remove(after);
    }
    const auto next = by_start_.lower_bound(start);
    if (const auto before = next == by_start_.begin() ? next : std::prev(next);
        before != next && before->first + before->second == start) {
      start = before->first;
      bytes += before->second;
      Remove(before);
    }
    Insert(start, bytes);
  }

 private:
  void Insert(int64_t start, int64_t bytes) {
    by_start_.emplace(start, bytes);
    by_size_.emplace(bytes, start);
  }

  void Remove(std::map<int64_t, int64_t>::iterator hole) {
    by_size_.erase({hole->second, hole->first});
    by_start_.erase(hole);
  }

  std::map<int64_t, int64_t> by_start_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

}  // namespace rankwise::internal
