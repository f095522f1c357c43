// Which device each rank gets. The simulated GPU ends a process that touches a second one.

#include <cstdlib>

#include "tests/faults/scenario.h"

namespace faults {
namespace {

// Prints such as "rank 1 has GPU 1 on host 0", after work that involves every helper thread.
void StartAndReport() {
  Catching([] {
    rw::Job job;
    const rw::Communicator group = job.NewGroup("twin", job.world().group().ranks());
    const rw::Tensor sum = rw::Range(0.0F, 4.0F, 1.0F);
    group.AllReduceAsync(sum).Wait();
    job.DestroyGroup(group);
    if (sum.ToVector<float>()[1] != static_cast<float>(job.size())) Say("WRONG sum");
    const rw::Context context = rw::GetContext();
    Say(fmt::format("rank {} has {} {} on host {}", job.rank(), context.device_target,
                    context.device_id, job.devices().placement(job.rank()).host));
  });
}

std::function<void()> After(const std::function<void(int rank)>& prepare) {
  return [=] {
    prepare(LaunchedRank());
    StartAndReport();
  };
}

// Runs the program alone, as if by a launcher that sets these variables.
std::string Alone(const std::string& variables) {
  return fmt::format(R"(while [ $# -gt 3 ]; do shift; done; {} "$@")", variables);
}

const bool kPlacementsAdded = Register({
    {.name = "TwoHostsOfFourGpus",
     .settings = kGpuHosts,
     .program = StartAndReport,
     .succeeds = true,
     .printed = {"rank 3 has GPU 3 on host 0", "rank 4 has GPU 0 on host 1",
                 "rank 7 has GPU 3 on host 1"},
     .variables = {{"SIMULATED_GPU_COUNT", "4"}},
     .ranks = 8},
    {.name = "HostsWithUnequalRanks",
     .settings = kHosts | kGpuHosts,
     .program = StartAndReport,
     .succeeds = true,
     .printed = {"PU 2 on host 0", "rank 3 has", "PU 1 on host 1"},
     .not_printed = {"PU 2 on host 1", "PU 3 on"},
     .ranks = 5},
    {.name = "OneVisibleGpuPerTask",
     .settings = kGpu,
     .program =
         After([](int rank) { setenv("CUDA_VISIBLE_DEVICES", std::to_string(rank).c_str(), 1); }),
     .succeeds = true,
     .printed = {"rank 3 has GPU 0"}},
    {.name = "MoreRanksThanGpus",
     .settings = kGpu,
     .program = StartAndReport,
     .succeeds = true,
     .caught = Everyone("RuntimeError"),
     .printed = {"ranks 0, 3 on ", "would share GPU 0",
                 "Start at most one rank per GPU (rank 0 sees 3)", "RANKWISE_SINGLE_CARD=1"},
     .variables = {{"SIMULATED_GPU_COUNT", "3"}, {"SIMULATED_GPU_FAIL", "ncclGetUniqueId:1:hang"}}},
    {.name = "UsersOwnDeviceId",
     .settings = kGpu,
     .program = After([](int rank) { rw::SetContext({.device_id = 7 - rank}); }),
     .succeeds = true,
     .printed = {"rank 0 has GPU 7", "rank 3 has GPU 4"}},
    {.name = "OneDeviceIdForAll",
     .settings = kGpu,
     .program = StartAndReport,
     .succeeds = true,
     .caught = Everyone("RuntimeError"),
     .printed = {"would share GPU 2", "a device_id of its own"},
     .variables = {{"RANKWISE_DEVICE_ID", "2"}}},
    {.name = "DeviceIdOutOfSight",
     .settings = kGpu,
     .program = After([](int rank) { rw::SetContext({.device_id = rank * 3}); }),
     .succeeds = true,
     .caught = Everyone("RuntimeError"),
     .printed = {"rank 3 on ", "device_id is 9, but this process sees 8 GPUs"}},
    {.name = "TensorBeforeTheJob",
     .settings = kGpu,
     .program = After([](int /*rank*/) { rw::Range(0, 9, 1).ToVector<int>(); }),
     .succeeds = true,
     .printed = {"rank 2 has GPU 2"}},
    {.name = "SingleCard",
     .settings = kGpu | kGpuHosts,
     .program = After([](int /*rank*/) {
       std::atexit([] { Say(fmt::format("NCCL_NET={}", std::getenv("NCCL_NET"))); });
     }),
     .succeeds = true,
     .printed = {"rank 1 has GPU 0", "rank 3 has GPU 0", "NCCL_NET=Mine"},
     .printed_once = {"timings mean nothing"},
     .variables = {{"RANKWISE_SINGLE_CARD", "1"}, {"NCCL_NET", "Mine"}}},
    {.name = "SingleCardDefeatedByAVariable",
     .settings = kGpu,
     .program = StartAndReport,
     .succeeds = true,
     .caught = Everyone("RuntimeError"),
     .printed = {"a different NCCL_HOSTID on each rank"},
     .variables = {{"RANKWISE_SINGLE_CARD", "1"}, {"NCCL_HOSTID", "same"}}},
    {.name = "SingleCardInExclusiveMode",
     .settings = kGpu,
     .program = StartAndReport,
     .succeeds = true,
     .caught = Everyone("RuntimeError"),
     .printed = {"compute mode admits one process"},
     .variables = {{"RANKWISE_SINGLE_CARD", "1"}, {"SIMULATED_GPU_EXCLUSIVE", "1"}}},
    {.name = "NoDriverMeansTheCpu",
     .settings = kGpu,
     .program = StartAndReport,
     .succeeds = true,
     .printed = {"rank 3 has CPU 3"},
     .variables = {{"RANKWISE_DEVICE_TARGET", "auto"}, {"SIMULATED_GPU_DRIVER", "none"}}},
    {.name = "AskingForAGpuNeverGivesTheCpu",
     .settings = kGpu,
     .program = StartAndReport,
     .succeeds = true,
     .caught = Everyone("RuntimeError"),
     .printed = {"a GPU was asked for, but no NVIDIA driver"},
     .variables = {{"SIMULATED_GPU_DRIVER", "none"}}},
    {.name = "BrokenDriverOnOneRank",
     .settings = kGpu,
     .program =
         After([](int rank) { setenv("SIMULATED_GPU_DRIVER", rank == 3 ? "broken" : "ok", 1); }),
     .succeeds = true,
     .caught = Everyone("RuntimeError"),
     .printed = {"rank 3 on ", "the NVIDIA driver does not work"},
     .variables = {{"RANKWISE_DEVICE_TARGET", "auto"}}},
    {.name = "RanksDisagreeOnTheTarget",
     .settings = kGpu,
     .program =
         After([](int rank) { setenv("SIMULATED_GPU_DRIVER", rank == 3 ? "none" : "ok", 1); }),
     .succeeds = true,
     .caught = Everyone("MismatchError"),
     .printed = {"ranks disagree on device_target", "ranks 0-2 on "},
     .variables = {{"RANKWISE_DEVICE_TARGET", "auto"}}},
    {.name = "Ascend",
     .settings = kCpu,
     .program = StartAndReport,
     .succeeds = true,
     .caught = Everyone("RuntimeError"),
     .printed = {"cannot run on Ascend"},
     .variables = {{"RANKWISE_DEVICE_TARGET", "Ascend"}}},
    {.name = "LauncherThatGivesNoAddress",
     .settings = kCpu,
     .program = StartAndReport,
     .succeeds = true,
     .caught = {"", "RuntimeError"},
     .printed = {"rank 1 of 2 by Hydra's mpiexec, which does not say where the other ranks are"},
     .wrapper = Alone("MPI_LOCALRANKID=1 PMI_RANK=1 PMI_SIZE=2")},
    {.name = "LauncherOfAnotherMpi",
     .settings = kCpu,
     .program = StartAndReport,
     .succeeds = true,
     .caught = {"", "RuntimeError"},
     .printed = {"does not know, so each process would train alone"},
     .wrapper = Alone("OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_btl=self MPI_LOCALRANKID=1 "
                      "PMI_RANK=1 PMI_SIZE=2 RANKWISE_TRANSPORT=mpi")},
    {.name = "VariablesOfABatchScript",
     .settings = kCpu,
     .program = StartAndReport,
     .succeeds = true,
     .printed = {"rank 0 has CPU 0"},
     .wrapper = Alone("SLURM_JOB_ID=5 SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_LOCALID=0 WORLD_SIZE=8")},
});

}  // namespace
}  // namespace faults
