#pragma once

#include <cstdint>
#include <iosfwd>
#include <vector>

#include "rankwise/rankwise.h"

// What each collective must give, worked out plainly by one process that knows every input.
namespace reference {

using Bytes = std::vector<uint8_t>;

enum class Kind {
  kAllReduce,
  kReduce,
  kReduceScatter,
  kBroadcast,
  kAllGather,
  kGather,
  kScatter,
  kAllToAll,
};
inline constexpr int kKinds = 8;

struct Call {
  Kind kind = Kind::kAllReduce;
  rankwise::DType dtype = rankwise::DType::kFloat32;
  rankwise::ReduceOp op = rankwise::ReduceOp::kSum;
  int ranks = 1;
  int root = 0;
  int64_t count = 0;    // Of a part; in an uneven call, the most that one has.
  bool uneven = false;  // Ignored by the calls that have no parts.
  uint64_t seed = 0;

  bool reduces() const { return kind <= Kind::kReduceScatter; }
  // The elements of each rank's part.
  rankwise::Counts Parts() const;
  // What `from` sends to `to` in an AllToAll.
  int64_t Split(int from, int to) const;

  // Floats are chosen so that sums and products are exact in any order.
  Bytes Input(int rank) const;
  Bytes Output(int rank) const;
};
std::ostream& operator<<(std::ostream& out, const Call& call);

// The index of the first element that differs, or -1. Any NaN equals any other if `reduced`.
int64_t FirstDifference(const Bytes& a, const Bytes& b, rankwise::DType dtype, bool reduced);

}  // namespace reference
