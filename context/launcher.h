#pragma once

#include <optional>
#include <string>

namespace rankwise::internal {

// What the program that started this process says in the environment.
struct Launcher {
  std::string name;
  bool may_be_mpi = true;  // False where MPI certainly does not know it.
  int rank = 0;
  std::optional<int> size;
  std::optional<int> local_rank;
  std::optional<int> local_size;
  std::string job_id;  // The same on all ranks of a job; may be empty.
};

// Nothing for a process that was started by hand or by a batch script.
std::optional<Launcher> FindLauncher();

std::string HostName();

}  // namespace rankwise::internal
