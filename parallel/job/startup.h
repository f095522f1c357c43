#pragma once

#include <memory>

#include "parallel/cpu/cpu_fabric.h"
#include "parallel/health/health.h"
#include "parallel/job/meeting/connect.h"
#include "rankwise/parallel/job.h"

namespace rankwise::internal {

// What the ranks settle before there is any group.
struct Startup {
  std::shared_ptr<CpuFabric> fabric;
  std::shared_ptr<Health> health;
  DeviceManager devices;
  Location location = Location::kCpu;
};

// Connects the ranks, places them, binds this one's device and shares memory within the host. What
// it throws, it throws on every rank. `adopt` may be null.
Startup StartUp(const JobOptions& options, const Connector& adopt);

}  // namespace rankwise::internal
