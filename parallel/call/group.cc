#include "rankwise/parallel/group.h"

#include <algorithm>
#include <numeric>

#include "context/log.h"

namespace rankwise {

Status Group::Init(const std::string& name, const std::vector<Device>& devices) {
  if (name.empty() || devices.empty()) return Status::FAILED;
  const auto rank_at = [&](int position) { return devices[position].rank(); };
  std::vector<int> order(devices.size());
  std::iota(order.begin(), order.end(), 0);
  if (!std::ranges::is_sorted(order, {}, rank_at)) std::ranges::sort(order, {}, rank_at);
  if (rank_at(order.front()) < 0 || std::ranges::adjacent_find(order, {}, rank_at) != order.end()) {
    return Status::FAILED;
  }
  name_ = name;
  devices_ = devices;
  by_world_rank_ = std::move(order);
  state_ = nullptr;
  return Status::SUCCESS;
}

std::vector<int> Group::ranks() const {
  std::vector<int> ranks(devices_.size());
  std::ranges::transform(devices_, ranks.begin(), &Device::rank);
  return ranks;
}

std::optional<int> Group::ToGroupRank(int world_rank) const {
  const auto rank_at = [&](int position) { return devices_[position].rank(); };
  const auto found = std::ranges::lower_bound(by_world_rank_, world_rank, {}, rank_at);
  if (found == by_world_rank_.end() || rank_at(*found) != world_rank) return std::nullopt;
  return *found;
}

int Group::ToWorldRank(int group_rank) const {
  if (group_rank < 0 || group_rank >= size()) {
    internal::Throw<ValueError>("group \"{}\" has {} ranks, so it has no rank {}", name_, size(),
                                group_rank);
  }
  return devices_[group_rank].rank();
}

}  // namespace rankwise
