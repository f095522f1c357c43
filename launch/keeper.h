#pragma once

#include "context/launcher.h"
#include "launch/protocol.h"

// A keeper runs one rank's program, reports its output and its end, and leaves none of its
// descendants behind. Both functions return an exit status.
namespace rankwise::launch {

// In a child of the launcher.
int KeepRank(const Plan& plan, const internal::Launcher& place);

// In what mpirun starts for each rank.
int KeepRankUnderMpirun();

}  // namespace rankwise::launch
