#pragma once

#include <mpi.h>

#include <memory>
#include <optional>

#include "parallel/cpu/cpu_fabric.h"
#include "parallel/health/health.h"

namespace rankwise::internal {

// What the ranks settle before there is any group.
struct Startup {
  std::unique_ptr<Ledger> ledger;
  Health::Neighbours neighbours;
  CpuFabric fabric;
  DeviceManager devices;
  Location location = Location::kCpu;
};

// Starts or adopts MPI, places the ranks, binds this one's device and shares memory within the
// host. What it throws, it throws on every rank.
Startup StartUp(std::optional<MPI_Comm> adopted);

}  // namespace rankwise::internal
