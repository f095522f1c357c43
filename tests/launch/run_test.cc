#include "tests/launch/command.h"

namespace rankwise::test {
namespace {

TEST(Usage, HelpAndVersion) {
  Expect(Complete({kCommand}), 0, {"run ", "info ", "inspect "});
  Expect(Complete({kCommand, "--version"}), 0, {"^rankwise [0-9]+\\.[0-9]+\\.[0-9]+\n$"});
  Expect(Complete(Launch({"--help"})), 0, {"--max-restarts"});
}

TEST(Usage, BadInputIsNamed) {
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"-n", "2"}, "program to run"},
      {{"true"}, "with -n"},
      {{"-n", "1", "--grace", "soon", "true"}, "--grace"},
      {{"-n", "0", "true"}, "not in range"},
      {{"-n", "2", "--tag", "true"}, "not expected: --tag"},
      {{"--hosts", "a,b", "true"}, "with -n, or for each host"},
      {{"-n", "5", "--hosts", "a:2,b:2", "true"}, "room for 4 ranks"},
      {{"--hosts", "a:two", "true"}, "a needs one number of ranks.*\"two\""},
      {{"--hosts", "a:0", "true"}, "a needs one number of ranks"},
      {{"--hosts", "a:99999999999", "true"}, "a needs one number of ranks"},
      {{"-n", "1", "--hosts", "a/b", "true"}, "\"a/b\" is not a host's name"},
      {{"-n", "1", "--hosts", " , ", "true"}, "names no host"},
      {{"-n", "1", "--hosts", "a slot=2", "true"}, "slots=N, not slot="},
      {{"-n", "1", "--hosts", "node1 slots 2", "true"}, "write slots=N"},
      {{"-n", "2", "--hosts", "node1 max_slots=1", "true"}, "room for 1 rank"},
      {{"--hosts", "a slots=3 max_slots=2", "true"}, "more slots than its max_slots"},
      {{"-n", "4", "--nnodes", "2", "true"}, "give each a --node-rank"},
      {{"-n", "4", "--nnodes", "2", "--node-rank", "2", "true"}, "must be below 2"},
      {{"-n", "4", "--nnodes", "2", "--node-rank", "1", "true"}, "with --master-addr"},
      {{"-n", "3", "--nnodes", "2", "--node-rank", "1", "true"}, "cannot share 3 evenly"},
      {{"-n", "1", "--hostfile", "/no/such", "true"}, "cannot read /no/such"},
      {{"-n", "1", "--hostfile", "/dev/zero", "true"}, "over 16 MiB"},
      {{"-n", "1", "--env", "NOT_SET_ANYWHERE", "true"}, "NOT_SET_ANYWHERE"}};
  for (const auto& [arguments, pattern] : cases) Expect(Complete(Launch(arguments)), 2, {pattern});
  Expect(Complete(Launch({"-n", "1", "--log-dir", "/dev/null/x", "true"})), 1, {"cannot write"});
  Expect(Complete(Launch({"-n", "1", "no-such-program"})), 127, {"cannot run \"no-such-program\""});
}

TEST(Usage, StartsRanksItselfWhereThereIsNoMpirun) {
  const Variables bare = {{"PATH", "/no/such"}};
  Expect(Complete(Launch({"-n", "3", kRank, "nothing", "0"}), bare), 0, {"rank 2: sum 3"});
  Expect(Complete(Launch({"-H", "localhost:1,node2:1", "true"}), bare), 2,
         {"--nnodes` on each host"});
}

TEST(Run, AsksHowItBelongsWithOtherLaunchers) {
  const Variables second_of_two = {{"RANK", "1"}, {"WORLD_SIZE", "2"}};
  Expect(Complete(Launch({"-n", "1", "true"}), second_of_two), 2, {"--nnodes 2 --node-rank 1"});
  Expect(Complete(Launch({"-n", "1", "--nnodes", "1", kRank, "nothing", "0"}), second_of_two), 0,
         {"rank 0: sum 1"});
}

TEST(Mpirun, RanksThatDisagreeOnTheTransportAreAllTold) {
  const char* script =
      R"([ $RANK = 0 ] && t=mpi || t=sockets; RANKWISE_TRANSPORT=$t exec "$0" nothing 0)";
  const Result result = Complete(Launch({"-n", "2"}) + Shell(script) + Words{kRank});
  Expect(result, 1, {"transport asks for MPI"});
  EXPECT_THAT(result.output, Not(HasSubstr("timed out")));
}

TEST(Run, SetsTheMastersAddressUnlessTheUserHas) {
  const Words show = Launch({"-n", "1"}) + Shell("echo $MASTER_ADDR:$MASTER_PORT");
  Expect(Complete(show), 0, {"^127.0.0.1:[0-9]+\n$"});
  Expect(Complete(show, {{"MASTER_ADDR", "a"}, {"MASTER_PORT", "5"}}), 0, {"^a:5\n$"});
}

TEST(Run, ReadsAFileOfInputAgainAfterARestart) {
  const Folder folder;
  std::ofstream(folder / "input") << "lesson\n";
  Expect(
      Complete(Words{"sh", "-c", R"("$@" <"$0")", folder / "input"} +
               Launch({"-n", "1", "--max-restarts", "1"}) + Shell("cat; [ $RESTART_COUNT = 1 ]")),
      0, {"^lesson\n.*restart 1 of 1\nlesson\n$"});
}

TEST(Run, SaysWhenOutputIsLost) {
  Expect(Complete(Words{"sh", "-c", "\"$@\" >/dev/full", "sh"} +
                  Launch({"-n", "2", "echo", "result"})),
         1, {"^rankwise: the ranks' output is being lost: No space left on device\n$"});
}

TEST(Run, NamesTheOnlyRankThatCannotStart) {
  // It is also the last to exit.
  const char* script =
      R"([ $RANK = 1 ] || exec "$0" nothing 0; RANKWISE_DEVICE_TARGET=Ascend "$0" nothing 0; sleep 0.1; exit 1)";
  Expect(Complete(Launch({"-n", "3"}) + Shell(script) + Words{kRank}), 1,
         {"rank 1 on [^ ]+ failed first[^\n]*\n  cause: [^\n]*Ascend"});
}

TEST(Run, StartsMoreRanksThanCores) {
  const Result result = Complete(Words{"taskset", "-c", std::to_string(sched_getcpu())} +
                                 Launch({"-np", "5", kRank, "nothing", "0"}));
  Expect(result, 0, {"rank 0: sum 5", "rank 4: sum 5"});
  EXPECT_EQ(Lines(result.output).size(), 5);
}

TEST(Run, LeavesRanksAllCores) {
  const Words show = {"grep", "Cpus_allowed_list", "/proc/self/status"};
  EXPECT_EQ(Complete(Launch({"-n", "1"}) + show).output, Complete(show).output);
}

TEST(Run, GivesInputToRankZeroAndKeepsItsBytes) {
  const Result result = Complete(Words{"sh", "-c", R"(printf 'a\0b\r\n\377' | "$@")", "sh"} +
                                 Launch({"-n", "2", "cat"}));
  EXPECT_EQ(result.output, std::string("a\0b\r\n\377", 6));
}

TEST(Run, TagsAndLogsWholeLines) {
  constexpr int kLines = 5000;
  const Folder folder;
  const Result result =
      Complete(Launch({"-n", "3", "--tag-output", "--log-dir", folder / "logs"}) +
               Shell(fmt::format("seq -f \"$RANK-%g\" {}; echo \"$RANK-end\" >&2", kLines)));
  std::vector<int> counts(3);
  for (const std::string& line : Lines(result.output)) {
    const int rank = line.at(1) - '0';
    if (line == fmt::format("[{0}] {0}-end", rank)) continue;
    ASSERT_EQ(line, fmt::format("[{0}] {0}-{1}", rank, ++counts.at(rank)));
  }
  EXPECT_THAT(counts, testing::Each(kLines));
  const Words log = Lines(folder.Read("logs/rank-2.log"));
  EXPECT_THAT(log, testing::AllOf(testing::SizeIs(kLines + 1), testing::Contains("2-end"),
                                  testing::Each(testing::StartsWith("2-"))));
}

TEST(Run, GoesOnWhenALogReachesTheFileSizeLimit) {
  const Folder folder;
  // The limit is 32 MiB, which leaves room for mpirun's own files.
  const Words limited = {"sh", "-c", "ulimit -f 65536; exec \"$@\" >/dev/null", "sh"};
  Expect(Complete(limited + Launch({"-n", "1", "--log-dir", folder / "logs"}) +
                  Shell("yes $(seq 1000) | head -c 34000000; echo finished >&2")),
         0, {"cannot write .*rank-0.log: File too large", "finished"});
}

TEST(Run, NamesTheRankThatThrewThoughItExitsLast) {
  Expect(Complete(Launch({"-n", "3", kRank, "throw", "1"})), 5,
         {"bad batch", "rank 1 on [^ ]+ failed first: it exited with status 5\n$"});
}

TEST(Run, NamesARankThatWasKilled) {
  Expect(Complete(Launch({"-n", "3", kRank, "kill", "2"})), 137,
         {"rank 2 on [^ ]+ has died", "rank 2 on [^ ]+ failed first: it was killed by signal 9"});
}

TEST(Run, LetsARankThatWasToldOfAFailureSave) {
  std::list<Process> jobs;
  for (const char* fault : {"disagree", "kill", "exit", "throw", "vanish"}) {
    jobs.emplace_back(Launch({"-n", "4", "--grace", "60", kRank, fault, "3"}),
                      Local({{"SAVE_SECONDS", "6"}}));
    ASSERT_TRUE(jobs.back().AwaitOutput("sum 4")) << jobs.back().output();
  }
  for (Process& job : jobs) {
    EXPECT_NE(job.Wait().value_or(0), 0);
    EXPECT_THAT(job.output(), HasSubstr("rank 0 has saved"));
  }
}

TEST(Run, EndsASaveThatOutlastsTheGrace) {
  const Result result = Complete(Launch({"-n", "2", "--grace", "1s", kRank, "kill", "1"}),
                                 {{"SAVE_SECONDS", "300"}, {"RANKWISE_GRACE", "600"}});
  Expect(result, 137, {"the grace is over", "rank 1 on [^ ]+ failed first"});
  EXPECT_THAT(result.output, Not(HasSubstr("has saved")));
}

TEST(Run, ExitingWithZeroInsideAJobIsAFailure) {
  Expect(Complete(Launch({"-n", "2", kRank, "vanish", "1"})), 1,
         {"rank 1 on [^ ]+ failed first: it exited with status 0 without ending its Job"});
}

TEST(Run, SkippingMpiFinalizeIsAFailure) {
  Expect(Complete(Launch({"-n", "2", kRank, "plain-mpi", "1"})), 1,
         {"the job has failed.* first to exit was rank 1 on"});
}

TEST(Run, StopsTheOthersAfterAFailure) {
  Expect(Complete(Launch({"-n", "3"}) + Shell("[ $RANK = 1 ] && exit 9; sleep 300")), 9,
         {"^rankwise: rank 1 on [^ ]+ failed first: it exited with status 9\n$"});
}

TEST(Run, RestartsUntilSuccessOrTheLimit) {
  const Words flaky = Shell("echo try $RESTART_COUNT; [ $RESTART_COUNT = 2 ] || exit 4");
  Expect(Complete(Launch({"-n", "1", "--max-restarts", "5"}) + flaky), 0,
         {"restart 2 of 5\ntry 2\n$"});
  Expect(Complete(Launch({"-n", "1", "--max-restarts=1"}) + flaky), 4, {"try 1\n.*status 4\n$"});
}

TEST(Run, ForwardsSignalsAndDoesNotRestartAfterThem) {
  // Rank 0 takes its time, as if it were saving a checkpoint.
  const Words program = Shell(
      "save() { [ $RANK = 0 ] && sleep 0.5; echo saved $RANK on $1; exit 3; }; trap 'save INT' INT;"
      "trap 'save TERM' TERM; trap 'echo warned' USR1; echo ready; while :; do sleep 0.05; done");
  for (const auto& [signal, name] : {std::pair(SIGINT, "INT"), {SIGTERM, "TERM"}}) {
    Process job(Launch({"-n", "2", "--max-restarts", "3"}) + program, Local());
    ASSERT_TRUE(job.AwaitOutput("ready", 2)) << job.output();
    job.Signal(SIGUSR1);
    ASSERT_TRUE(job.AwaitOutput("warned", 2)) << job.output();
    kill(-job.pid(), signal);  // To the group, as a terminal does.
    const Result result = Finish(job);
    Expect(result, 128 + signal,
           {fmt::format("saved 0 on {}", name), fmt::format("saved 1 on {}", name)});
    EXPECT_THAT(result.output, Not(ContainsRegex("restart|failed")));
  }
}

// It ignores signals, and has a child that has left its session.
const Words& Stubborn() {
  static const Words program =
      Shell("trap '' INT TERM HUP; setsid sleep 300 & echo ready; sleep 300");
  return program;
}

TEST(Run, KillsRanksThatOutstayTheirGrace) {
  Process job(Launch({"-n", "2", "--grace", "0.2"}) + Stubborn(), Local());
  ASSERT_TRUE(job.AwaitOutput("ready", 2)) << job.output();
  job.Signal(SIGINT);
  Expect(Finish(job), 128 + SIGINT, {});
}

TEST(Run, ASecondCtrlCKillsAtOnce) {
  Process job(Launch({"-n", "1", "--grace", "1000"}) + Stubborn(), Local());
  ASSERT_TRUE(job.AwaitOutput("ready")) << job.output();
  for (int presses = 0; presses < 100 && !job.Wait(Process::Seconds(0.3)); ++presses)
    job.Signal(SIGINT);
  Expect(Finish(job), 128 + SIGINT, {});
}

TEST(Run, LeavesNoOrphanWhenItIsKilled) {
  Process job(Launch({"-n", "2"}) + Stubborn(), Local());
  ASSERT_TRUE(job.AwaitOutput("ready", 2)) << job.output();
  job.Signal(SIGKILL);
  Expect(Finish(job), 128 + SIGKILL, {});
}

TEST(Run, LeavesNoOrphanAfterSuccess) {
  Expect(Complete(Launch({"-n", "1"}) + Shell("setsid sleep 300 &")), 0, {"^$"});
}

TEST(Run, EndsWhenItsReaderHasGone) {
  Expect(Complete(Words{"sh", "-c", "\"$@\" | head -n 1", "sh"} + Launch({"-n", "2", "yes"})), 0,
         {"^y\n$"});
}

TEST(Simulated, SingleCardModeSharesOneGpu) {
  const Words program = {kSimulatedRank, "nothing", "0"};
  Expect(Complete(Launch({"-n", "2", "--single-card"}) + program, Gpus(1)), 0,
         {"rank 1: sum 2, device 0"});
  Expect(Complete(Launch({"-n", "2"}) + program, Gpus(1)), 1,
         {"would share GPU 0", "failed first"});
}

}  // namespace
}  // namespace rankwise::test
