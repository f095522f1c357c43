#include "tests/launch/command.h"

namespace rankwise::test {
namespace {

TEST(Hosts, ArgumentsAndVariablesArriveIntact) {
  const Words arguments = {
      "a b", "",      ":",       "--",    "-n",   "--mca",  "x",
      "y",   "'\"\\", "$HOME;*", "[a,b]", "info", "\xff\n", std::string(120000, 'z')};
  const Variables variables = {{"RANKWISE_PROFILING_OPTIONS", "{\"a\": \"b; c\"}"},
                               {"NCCL_ALGO", "^Tree, 'x'=$y"},
                               {"MASTER_ADDR", "node1"}};
  const Folder folder;
  Expect(Complete(
             OnHosts(
                 Launch({"-n", "2", "--hosts", "node1,node2", "-x", "EXTRA=1, 2", "--log-dir",
                         folder / ""}) +
                 Shell(R"(printf '<%s>' "$RANKWISE_PROFILING_OPTIONS" "$NCCL_ALGO" "$MASTER_ADDR" )"
                       R"("$EXTRA" "$PWD" "$@")") +
                 Words{"sh"} + arguments),
             variables),
         0, {});
  const std::string expected = fmt::format(
      "<{}><{}><node1><1, 2><{}><{}>", variables.at("RANKWISE_PROFILING_OPTIONS"),
      variables.at("NCCL_ALGO"), fs::current_path().native(), fmt::join(arguments, "><"));
  EXPECT_TRUE(folder.Read("rank-0.log") == expected) << folder.Read("rank-0.log").substr(0, 300);
  EXPECT_TRUE(folder.Read("rank-1.log") == expected) << folder.Read("rank-1.log").substr(0, 300);
}

TEST(Hosts, ListsAndFilesPlaceRanks) {
  const auto places = [](const Words& options) {
    Words lines = Lines(
        Complete(OnHosts(Launch(options) + Shell("echo $RANK/$WORLD_SIZE $(hostname) $LOCAL_RANK")))
            .output);
    std::erase_if(lines,
                  [](const std::string& line) { return line.starts_with("[head:"); });  // mpirun's.
    return lines;
  };
  EXPECT_THAT(places({"-n", "3", "--hosts", " node2, node1,"}),
              UnorderedElementsAre("0/3 node2 0", "1/3 node2 1", "2/3 node1 0"));
  EXPECT_THAT(places({"-n", "3", "--hosts", "node1 max_slots=1,node2"}),
              UnorderedElementsAre("0/3 node1 0", "1/3 node2 0", "2/3 node2 1"));
  const Folder folder;
  std::ofstream(folder / "hosts")
      << "\xef\xbb\xbf# rack 1\r\n\r\n  node1\tSlots = 1 max_slots=8 # old\r\nnode2:1\r\nnode2 1";
  EXPECT_THAT(places({"--hostfile", folder / "hosts"}),
              UnorderedElementsAre("0/3 node1 0", "1/3 node2 0", "2/3 node2 1"));
}

TEST(Hosts, AllGetTheSameDevicesAndFabricSettings) {
  Expect(Complete(OnHosts(Launch({"--hosts", "node1:1,node2:1"}) +
                          Shell("echo $RANK $CUDA_VISIBLE_DEVICES $UCX_TLS $MASTER_ADDR")),
                  {{"CUDA_VISIBLE_DEVICES", "2,3"}, {"UCX_TLS", "tcp"}}),
         0, {"0 2,3 tcp node1\n", "1 2,3 tcp node1\n"});
}

TEST(Hosts, TheUsersSecretStaysAtHome) {
  const Result result =
      Complete(OnHosts(Launch({"--hosts", "node1:1"}) + Shell("env | grep -i secret=")),
               {{"rankwise_secret", "lasting"}});
  Expect(result, 0, {"RANKWISE_SECRET=[0-9a-f]{64}"});
  EXPECT_THAT(result.output, Not(HasSubstr("lasting")));
}

// Open MPI 5's own launcher sometimes never ends after this.
TEST(Hosts, EndsAfterARankIsKilled) {
  Expect(Complete(OnHosts(Launch({"--hosts", "node1:2,node2:2", kRank, "kill", "3"}))), 137,
         {"rank 3 on node2 failed first: it was killed by signal 9"});
}

TEST(Hosts, BothSidesEndWhenAHostFallsSilent) {
  const char* program =
      "echo $RANK is ready; sleep 3; [ $RANK = 0 ] || ip link set eth0 down; sleep 1; exit 4";
  Process job(OnHosts(Launch({"--hosts", "node1:1,node2:1", "--grace", "1000"}) + Shell(program)),
              Local());
  EXPECT_EQ(job.Wait(), 4) << job.output();
  // Only Open MPI's daemon stays, until its connection times out.
  EXPECT_THAT(job.Survivors(), Not(testing::Contains(HasSubstr("keep-rank"))));
}

TEST(Hosts, NamesAContainerBridgeThatMisleadsMpi) {
  const char* script =
      "for host in node1 node2; do ip -n $host link add docker0 up type bridge; "
      "ip -n $host address add 172.17.0.1/16 dev docker0; done; unset OMPI_MCA_btl_tcp_if_include; "
      "\"$@\"";
  const Result result =
      Complete(OnHosts(Words{"sh", "-c", script, "sh"} +
                       Launch({"--hosts", "node1:1,node2:1", kRank, "nothing", "0"})),
               {{"RANKWISE_TIMEOUT", "3"}});
  EXPECT_THAT(result.output,
              HasSubstr(result.status == 0 ? "rank 1: sum 2" : "if_exclude=lo,docker0"));
}

TEST(Hosts, NamesTheFirstFailureOnAnotherHost) {
  Expect(Complete(OnHosts(Launch({"--hosts", "node1:2,node2:2", kRank, "exit", "3"}))), 7,
         {"rank 0: sum 4", "rank 3 on node2 failed first: it exited with status 7\n$"});
}

TEST(Hosts, ForwardsCtrlCAndLeavesNoOrphanWhenKilled) {
  Process job(OnHosts(Launch({"--hosts", "node1:1,node2:1"}) +
                      Shell("trap 'echo got INT' INT; trap '' TERM; setsid sleep 300 & echo ready; "
                            "while :; do sleep 1; done")),
              Local());
  ASSERT_TRUE(job.AwaitOutput("ready", 2)) << job.output();
  job.Signal(SIGINT);
  ASSERT_TRUE(job.AwaitOutput("got INT", 2)) << job.output();
  job.Signal(SIGKILL);
  Expect(Finish(job), 128 + SIGKILL, {});
}

TEST(Hosts, AHostThatCannotBeReachedIsAFailure) {
  const Result result = Complete(OnHosts(Launch({"--hosts", "node1:1,node9:1", "true"})));
  EXPECT_GT(result.status, 0);
  EXPECT_THAT(result.output,
              testing::AllOf(HasSubstr("node9"), HasSubstr("the job could not start")));
}

}  // namespace
}  // namespace rankwise::test
