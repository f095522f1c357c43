#pragma once

#include <string>
#include <vector>

#include "launch/hosts.h"

// Open MPI's mpirun, as `rankwise run` uses it.
namespace rankwise::launch {

// The first line of `mpirun --version`; empty if that fails.
std::string MpirunVersion();

// The 4 of "Open MPI v4.1.4" or "mpirun (Open MPI) 4.1.4"; 0 for another MPI.
int OpenMpiSeries(const std::string& version);

// The command that starts a keeper for each rank. With no hosts, mpirun takes this one, or a
// scheduler's allocation.
std::vector<std::string> MpirunCommand(int ranks, const std::vector<Host>& hosts);

}  // namespace rankwise::launch
