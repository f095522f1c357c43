#include "context/launcher.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "tests/context/scoped_environment.h"

namespace rankwise {
namespace {

std::string Detect(std::initializer_list<std::string> assignments) {
  const ScopedEnvironment environment(assignments);
  const std::optional<internal::Launcher> found = internal::FindLauncher();
  if (!found) return "none";
  const auto text = [](std::optional<int> value) { return value ? std::to_string(*value) : "?"; };
  return fmt::format("{} {}/{} local {}/{}{}", found->name, found->rank, text(found->size),
                     text(found->local_rank), text(found->local_size),
                     found->may_be_mpi ? "" : " without MPI");
}

TEST(Launcher, KnowsEachConvention) {
  EXPECT_EQ(Detect({"OMPI_COMM_WORLD_RANK=5", "OMPI_COMM_WORLD_SIZE=8",
                    "OMPI_COMM_WORLD_LOCAL_RANK=1", "OMPI_COMM_WORLD_LOCAL_SIZE=4"}),
            "mpirun 5/8 local 1/4");
  EXPECT_EQ(Detect({"PMI_RANK=5", "PMI_SIZE=8", "MPI_LOCALRANKID=1", "MPI_LOCALNRANKS=4"}),
            "Hydra's mpiexec 5/8 local 1/4");
  EXPECT_EQ(Detect({"SLURM_PROCID=5", "SLURM_STEP_NUM_TASKS=8", "SLURM_LOCALID=1"}),
            "srun 5/8 local 1/?");
  EXPECT_EQ(Detect({"RANK=5", "WORLD_SIZE=8"}),
            "a torchrun-style launcher 5/8 local ?/? without MPI");
  EXPECT_EQ(Detect({"PMIX_RANK=5"}), "a PMIx launcher 5/? local ?/?");
}

TEST(Launcher, TakesTheInnermost) {
  EXPECT_EQ(Detect({"SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=2", "OMPI_COMM_WORLD_RANK=5",
                    "OMPI_COMM_WORLD_SIZE=8"}),
            "mpirun 5/8 local ?/?");
  EXPECT_EQ(Detect({"SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=2", "TORCHELASTIC_RUN_ID=x", "RANK=5",
                    "WORLD_SIZE=8", "LOCAL_RANK=1", "LOCAL_WORLD_SIZE=4"}),
            "torchrun 5/8 local 1/4 without MPI");
}

TEST(Launcher, IgnoresWhatAShellInherits) {
  EXPECT_EQ(Detect({}), "none");
  EXPECT_EQ(Detect({"SLURM_PROCID=0", "SLURM_NTASKS=8", "WORLD_SIZE=8"}), "none");
  EXPECT_EQ(Detect({"SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=8", "SLURM_PTY_PORT=4000"}), "none");
  EXPECT_EQ(Detect({"RANK=captain", "WORLD_SIZE=8"}), "none");
  EXPECT_EQ(Detect({"RANK=0"}), "none");
}

}  // namespace
}  // namespace rankwise
