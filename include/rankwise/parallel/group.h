#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rankwise/api.h"
#include "rankwise/parallel/device.h"
#include "rankwise/parallel/status.h"

namespace rankwise {

class Communicator;
namespace internal {
class GroupState;
class JobState;
}  // namespace internal

// A named, ordered list of ranks. A rank's position in it is its rank within the group.
class RANKWISE_API Group {
 public:
  // Fails, and changes nothing, if the name or the list is empty or a rank is negative or repeats.
  Status Init(const std::string& name, const std::vector<Device>& devices);

  const std::string& name() const { return name_; }
  int size() const { return static_cast<int>(devices_.size()); }
  const std::vector<Device>& GetDevicesList() const { return devices_; }
  std::vector<int> ranks() const;  // The same list, as world ranks.
  bool IsInThisGroup(int32_t world_rank) const { return ToGroupRank(world_rank).has_value(); }

  std::optional<int> ToGroupRank(int world_rank) const;  // Nothing for a rank outside the group.
  int ToWorldRank(int group_rank) const;

  // Only a group that a Job made has a communicator; any other throws.
  Communicator communicator() const;

 private:
  friend class internal::JobState;

  std::string name_;
  std::vector<Device> devices_;
  std::vector<int> by_world_rank_;  // Positions, in the order of their ranks.
  std::shared_ptr<internal::GroupState> state_;
};

}  // namespace rankwise
