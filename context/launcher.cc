#include "context/launcher.h"

#include <sys/utsname.h>

#include <cstdlib>
#include <utility>

#include "context/option_text.h"

namespace rankwise::internal {
namespace {

struct Convention {
  const char* name;
  bool may_be_mpi;
  // Set only by the launcher itself. A batch script passes SLURM_PROCID, SLURM_NTASKS and often
  // WORLD_SIZE to whatever it runs, so those prove nothing.
  const char* proof;
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
};

// Innermost first: mpirun and torchrun are often started through srun.
constexpr Convention kConventions[] = {
    {"mpirun", true, "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"torchrun", false, "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_RANK",
     "LOCAL_WORLD_SIZE"},
    {"Hydra's mpiexec", true, "MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID",
     "MPI_LOCALNRANKS"},
    {"srun", true, "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID",
     ""},
    {"a PMIx launcher", true, "PMIX_RANK", "PMIX_RANK", "", "", ""},
    {"a PMI launcher", true, "PMI_SIZE", "PMI_RANK", "PMI_SIZE", "", ""},
    {"a torchrun-style launcher", false, "RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK",
     "LOCAL_WORLD_SIZE"},
};

std::optional<int> Number(const char* variable) {
  const char* text = std::getenv(variable);
  const std::optional<int64_t> value = ParseInteger(text == nullptr ? "" : text);
  if (!value || *value < 0 || !std::in_range<int>(*value)) return std::nullopt;
  return static_cast<int>(*value);
}

}  // namespace

std::optional<Launcher> FindLauncher() {
  for (const Convention& convention : kConventions) {
    const std::optional<int> rank = Number(convention.rank);
    if (std::getenv(convention.proof) == nullptr || !rank) continue;
    const std::optional<int> size = Number(convention.size);
    // `srun --pty bash` gives a shell whose programs are not the step's tasks.
    const bool in_shell = convention.name == std::string_view("srun") && Number("SLURM_PTY_PORT");
    if (in_shell || (*convention.size != '\0' && !size)) continue;
    const char* job_id = std::getenv("PMIX_NAMESPACE");
    return Launcher{.name = convention.name,
                    .may_be_mpi = convention.may_be_mpi,
                    .rank = *rank,
                    .size = size,
                    .local_rank = Number(convention.local_rank),
                    .local_size = Number(convention.local_size),
                    .job_id = job_id == nullptr ? "" : job_id};
  }
  return std::nullopt;
}

std::string HostName() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

}  // namespace rankwise::internal
