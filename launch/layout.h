#pragma once

#include <string>
#include <vector>

#include "context/launcher.h"
#include "launch/run.h"

namespace rankwise::launch {

// Which ranks this `rankwise run` starts, and how.
struct Layout {
  int size = 0;  // Of the whole job.
  int first_rank = 0;
  int ranks = 0;
  int first_local_rank = 0;
  int local_size = 0;
  std::vector<std::string> mpirun;  // Empty if it starts them itself, on this host.

  std::string job_id;  // Without mpirun. All of a job's launchers arrive at the same.
  // MASTER_ADDR and MASTER_PORT, where the user's environment does not give them.
  std::vector<std::string> variables;
};

// From the options, and from Slurm's variables. Bad input throws a ValueError.
Layout ChooseLayout(const RunOptions& options);

// The number of tasks that Slurm has allocated, if any.
std::optional<int> AllocatedRanks();

}  // namespace rankwise::launch
