#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rankwise/api.h"

namespace rankwise {

struct MeshAxis {
  std::string name;
  int size = -1;  // One axis may be -1, which takes whatever the others leave.
};

// Ranks laid out on named axes, in row-major order: neighbours on the last axis are neighbouring
// ranks. It communicates nothing.
class RANKWISE_API MeshPlan {
 public:
  MeshPlan(std::vector<MeshAxis> axes, int ranks);

  const std::vector<MeshAxis>& axes() const { return axes_; }
  int IndexOf(std::string_view axis) const;

  std::vector<int> Coordinates(int rank) const;
  int RankAt(const std::vector<int>& coordinates) const;
  // The ranks that differ from `rank` on this axis alone, in the axis's order.
  std::vector<int> RanksAlong(std::string_view axis, int rank) const;

  std::string ToString() const;  // Such as "dp=4,tp=2".

 private:
  std::vector<MeshAxis> axes_;
  int ranks_;
};

}  // namespace rankwise
