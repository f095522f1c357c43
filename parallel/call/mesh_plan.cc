#include "rankwise/parallel/mesh_plan.h"

#include <algorithm>

#include "context/log.h"

namespace rankwise {

using internal::Throw;

MeshPlan::MeshPlan(std::vector<MeshAxis> axes, int ranks) : axes_(std::move(axes)), ranks_(ranks) {
  if (axes_.empty()) Throw<ValueError>("a mesh needs at least one axis");
  MeshAxis* open = nullptr;
  int64_t fixed = 1;
  for (MeshAxis& axis : axes_) {
    if (axis.name.empty() || std::ranges::count(axes_, axis.name, &MeshAxis::name) > 1) {
      Throw<ValueError>("each axis of mesh ({}) needs a name of its own", ToString());
    }
    if (axis.size == -1 && open == nullptr) {
      open = &axis;
    } else if (axis.size > 0) {
      fixed = std::min(fixed * axis.size, int64_t{ranks} + 1);
    } else {
      Throw<ValueError>("the sizes of mesh ({}) must be positive, but for one -1", ToString());
    }
  }
  if (ranks <= 0 || (open != nullptr ? ranks % fixed != 0 : ranks != fixed)) {
    Throw<ValueError>("mesh ({}) does not fit {} ranks", ToString(), ranks);
  }
  if (open != nullptr) open->size = static_cast<int>(ranks / fixed);
}

int MeshPlan::IndexOf(std::string_view axis) const {
  const auto found = std::ranges::find(axes_, axis, &MeshAxis::name);
  if (found == axes_.end()) Throw<ValueError>("mesh ({}) has no axis \"{}\"", ToString(), axis);
  return static_cast<int>(found - axes_.begin());
}

std::vector<int> MeshPlan::Coordinates(int rank) const {
  if (rank < 0 || rank >= ranks_) Throw<ValueError>("mesh ({}) has no rank {}", ToString(), rank);
  std::vector<int> coordinates(axes_.size());
  for (size_t i = axes_.size(); i-- > 0; rank /= axes_[i].size) {
    coordinates[i] = rank % axes_[i].size;
  }
  return coordinates;
}

int MeshPlan::RankAt(const std::vector<int>& coordinates) const {
  if (coordinates.size() != axes_.size()) {
    Throw<ValueError>("mesh ({}) takes {} coordinates, not {}", ToString(), axes_.size(),
                      coordinates.size());
  }
  int rank = 0;
  for (size_t i = 0; i < axes_.size(); ++i) {
    if (coordinates[i] < 0 || coordinates[i] >= axes_[i].size) {
      Throw<ValueError>("mesh ({}) has no {} {}", ToString(), axes_[i].name, coordinates[i]);
    }
    rank = rank * axes_[i].size + coordinates[i];
  }
  return rank;
}

std::vector<int> MeshPlan::RanksAlong(std::string_view axis, int rank) const {
  const int index = IndexOf(axis);
  std::vector<int> coordinates = Coordinates(rank);
  std::vector<int> ranks(axes_[index].size);
  for (int position = 0; position < axes_[index].size; ++position) {
    coordinates[index] = position;
    ranks[position] = RankAt(coordinates);
  }
  return ranks;
}

std::string MeshPlan::ToString() const {
  std::string text;
  for (const MeshAxis& axis : axes_) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ",", axis.name, axis.size);
  }
  return text;
}

}  // namespace rankwise
