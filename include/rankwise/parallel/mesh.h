#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "rankwise/parallel/communicator.h"
#include "rankwise/parallel/mesh_plan.h"

namespace rankwise {

// This rank's group on each axis. Its coordinate on an axis is its rank in that group.
class Mesh {
 public:
  Mesh(MeshPlan plan, std::vector<Communicator> groups)
      : plan_(std::move(plan)), groups_(std::move(groups)) {}

  const MeshPlan& plan() const { return plan_; }
  Communicator operator[](std::string_view axis) const { return groups_[plan_.IndexOf(axis)]; }

 private:
  MeshPlan plan_;
  std::vector<Communicator> groups_;
};

}  // namespace rankwise
