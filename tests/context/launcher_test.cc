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
                     found->protocol != internal::Launcher::Protocol::kNone ? "" : " without MPI");
}

TEST(Launcher, KnowsEachConvention) {
  EXPECT_EQ(Detect({"OMPI_COMM_WORLD_RANK=5", "OMPI_COMM_WORLD_SIZE=8",
                    "OMPI_COMM_WORLD_LOCAL_RANK=1", "OMPI_COMM_WORLD_LOCAL_SIZE=4"}),
            "mpirun 5/8 local 1/4");
  EXPECT_EQ(Detect({"PMI_RANK=5", "PMI_SIZE=8", "MPI_LOCALRANKID=1", "MPI_LOCALNRANKS=4"}),
            "Hydra's mpiexec 5/8 local 1/4");
  EXPECT_EQ(Detect({"SLURM_PROCID=5", "SLURM_STEP_NUM_TASKS=8", "SLURM_LOCALID=1"}),
            "srun 5/8 local 1/? without MPI");
  EXPECT_EQ(
      Detect({"SLURM_PROCID=5", "SLURM_STEP_NUM_TASKS=8", "SLURM_STEP_NUM_NODES=1", "PMIX_RANK=5"}),
      "srun 5/8 local ?/8");
  EXPECT_EQ(Detect({"RANK=5", "WORLD_SIZE=8"}), "RANK and WORLD_SIZE 5/8 local ?/? without MPI");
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

TEST(Launcher, LetsATaskStartRanksOfItsOwn) {
  EXPECT_EQ(Detect({"SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=1", "RANK= 1\r", "WORLD_SIZE=2"}),
            "RANK and WORLD_SIZE 1/2 local ?/? without MPI");
  EXPECT_EQ(Detect({"SLURM_PROCID=3", "SLURM_STEP_NUM_TASKS=4", "RANK=0", "WORLD_SIZE=4"}),
            "srun 3/4 local ?/? without MPI");
}

TEST(Launcher, LooksPastALoneTaskAndPastAnOuterMpirun) {
  EXPECT_EQ(Detect({"RW_LAUNCH=x", "RANK=0", "WORLD_SIZE=1", "OMPI_COMM_WORLD_RANK=1",
                    "OMPI_COMM_WORLD_SIZE=2"}),
            "mpirun 1/2 local ?/?");
  EXPECT_EQ(Detect({"TORCHELASTIC_RUN_ID=x", "RANK=5", "WORLD_SIZE=8", "OMPI_COMM_WORLD_RANK=1",
                    "OMPI_COMM_WORLD_SIZE=2"}),
            "torchrun 5/8 local ?/? without MPI");
}

TEST(Launcher, MakesARanksSubprocessAWorldOfOne) {
  const std::string taken = "RW_PLACES_TAKEN=1:[RANK and WORLD_SIZE 5 1/2]";
  EXPECT_EQ(Detect({taken, "RANK=1", "WORLD_SIZE=2", "LOCAL_RANK=1", "MASTER_PORT=5"}),
            "a rank 0/1 local 1/1 without MPI");
  EXPECT_EQ(Detect({taken, "RANK=1", "WORLD_SIZE=2", "MASTER_PORT=6"}),
            "RANK and WORLD_SIZE 1/2 local ?/? without MPI");
}

TEST(Launcher, ReadsSlurmsHostLists) {
  EXPECT_EQ(internal::FirstSlurmHost("node[07-12,15],login"), "node07");
  EXPECT_EQ(internal::FirstSlurmHost("r[1,3]n[08]-ib,b"), "r1n08-ib");
  EXPECT_EQ(internal::FirstSlurmHost("a,b[1-2]"), "a");
  EXPECT_EQ(internal::FirstSlurmHost("a[1"), "a1");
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
