#pragma once

#include <functional>
#include <memory>

#include "parallel/cpu/cpu_fabric.h"
#include "parallel/health/health.h"

namespace rankwise::internal {

// Connects the ranks of a job that is not simply those of the launch.
using Connector = std::function<std::shared_ptr<Transport>()>;

// What the ranks settle before there is any group.
struct Startup {
  std::shared_ptr<CpuFabric> fabric;
  std::shared_ptr<Health> health;
  DeviceManager devices;
  Location location = Location::kCpu;
};

// Connects the ranks, places them, binds this one's device and shares memory within the host. What
// it throws, it throws on every rank. `connect` may be null.
Startup StartUp(const Connector& connect);

}  // namespace rankwise::internal
