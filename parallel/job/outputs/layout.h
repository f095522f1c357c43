#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "rankwise/parallel/device_manager.h"
#include "rankwise/parallel/group.h"

namespace rankwise::internal {

using GroupSet = std::set<std::pair<std::string, std::vector<int>>>;  // Names and world ranks.

// "CPU", or such as "GPU 3".
std::string DescribeDevice(const Placement& placement);

// Writes layout.dot.
void SaveLayout(const DeviceManager& devices, const GroupSet& groups);

}  // namespace rankwise::internal
