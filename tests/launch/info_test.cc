#include "tests/launch/command.h"

namespace rankwise::test {
namespace {

TEST(Hosts, InfoFindsASmallDevShm) {
  Expect(
      Complete(OnHosts(
          {"sh", "-c", "mount -t tmpfs -o size=8m none /dev/shm && \"$0\" info -n 2", kCommand})),
      1, {"Problem: /dev/shm has 8 MiB free.*--shm-size"});
}

TEST(Hosts, InfoWarnsOfAContainerBridge) {
  const char* script =
      "ip link add docker0 up type bridge && ip address add 172.17.0.1/16 dev docker0 && "
      "env -u OMPI_MCA_btl_tcp_if_include \"$0\" info";
  Expect(Complete(OnHosts({"sh", "-c", script, kCommand}),
                  {{"RANKWISE_NETWORK_INTERFACE", "^Docker*"}}),
         0, {"Interface switch +10.77.0.254", "172.17.0.1[^\n]*left out", "if_exclude=lo,docker0"});
}

TEST(Info, ShowsTheLauncherAndTheAllocation) {
  Expect(Complete({kCommand, "info"}, {{"RANK", "1"},
                                       {"WORLD_SIZE", "4"},
                                       {"SLURM_JOB_ID", "7"},
                                       {"SLURM_NTASKS", "4"},
                                       {"SLURM_JOB_NODELIST", "n[1-2]"}}),
         1,
         {"Launcher +RANK and WORLD_SIZE: rank 1 of 4", "Slurm job 7: 4 tasks on n.1-2",
          "Problem: .*Set MASTER_ADDR"});
  Expect(Complete({kCommand, "info"}, {{"RANKWISE_NETWORK_INTERFACE", "nowhere0"}}), 1,
         {"Problem: network_interface \"nowhere0\" leaves none"});
}

TEST(Info, DescribesTheHostAndGivesRemedies) {
  Expect(Complete({kCommand, "info"}), 0,
         {"MPI +Open MPI v[45]", "share memory +yes", "/dev/shm +[0-9]", "rank 0 +CPU",
          "No problems"});
  Expect(Complete({kCommand, "info"}, {{"PATH", "/no/such"}, {"RANKWISE_TIMEOUT", "soon"}}), 1,
         {"mpirun +none: `rankwise run` starts", "Problem: RANKWISE_TIMEOUT"});
  Expect(Complete({"sh", "-c", "ulimit -f 100; \"$0\" info", kCommand}), 1,
         {"share memory +no", "ulimit -f"});
}

TEST(Simulated, InfoPlacesRanks) {
  const auto info = [](const Words& options, const Variables& variables) {
    return Complete(Words{kSimulatedCommand, "info"} + options, variables).output;
  };
  EXPECT_THAT(info({}, Gpus(3)),
              ContainsRegex("NCCL +2\\..*GPU 2 +Simulated GPU.*rank 2 +GPU 2\n"));
  EXPECT_THAT(info({"-n", "3"}, Gpus(2)),
              ContainsRegex("Problem: ranks 0, 2 .* would share GPU 0"));
  EXPECT_THAT(
      info({"-n", "3", "--single-card"}, Gpus(2)),
      testing::AllOf(ContainsRegex("rank 1 +GPU 0"), Not(ContainsRegex("would share|HOSTID"))));
  EXPECT_THAT(info({"-n", "2", "--single-card"}, Gpus(1, {{"SIMULATED_GPU_EXCLUSIVE", "1"}})),
              HasSubstr("nvidia-smi --compute-mode"));
  EXPECT_THAT(info({}, Gpus(1, {{"SIMULATED_GPU_DRIVER", "broken"}})),
              ContainsRegex("Problem: .*driver does not work.*Repair it"));
}

}  // namespace
}  // namespace rankwise::test
