// The `rankwise` command, driven as a user would, with real mpirun and real ranks.

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <list>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/support/process.h"

namespace rankwise::test {
namespace {

namespace fs = std::filesystem;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::UnorderedElementsAre;
using Words = std::vector<std::string>;
using Variables = Process::Variables;

constexpr const char* kCommand = BIN_FOLDER "/rankwise";
constexpr const char* kSimulatedCommand = BIN_FOLDER "/rankwise_simulated_command";
constexpr const char* kRank = BIN_FOLDER "/scripted_rank";
constexpr const char* kSimulatedRank = BIN_FOLDER "/scripted_rank_simulated";

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words Launch(const Words& arguments) { return Words{kCommand, "run"} + arguments; }
Words Shell(const std::string& script) { return {"--", "sh", "-c", script}; }
Words OnHosts(const Words& command) {
  return Words{SCRIPTS_FOLDER "/pretend-hosts", "2,2", "--exec"} + command;
}

// Keeps jobs on the CPU and on loopback, unless told otherwise.
Variables Local(Variables variables = {}) {
  variables.insert({{"RANKWISE_DEVICE_TARGET", "CPU"},
                    {"RANKWISE_GRACE", "3"},
                    {"OMPI_MCA_pml", "ob1"},
                    {"OMPI_MCA_btl", "self,vader"},
                    {"OMPI_MCA_oob_tcp_if_include", "lo"}});
  return variables;
}

struct Result {
  int status;
  std::string output;
};

Result Finish(Process& process) {
  const int status = process.Wait().value_or(-1);
  EXPECT_THAT(process.Survivors(), IsEmpty());
  return {status, process.output()};
}

Result Complete(const Words& command, const Variables& variables = {}) {
  Process process(command, Local(variables));
  return Finish(process);
}

void Expect(const Result& result, int status, const Words& patterns) {
  EXPECT_EQ(result.status, status) << result.output;
  for (const std::string& pattern : patterns) EXPECT_THAT(result.output, ContainsRegex(pattern));
}

Words Lines(const std::string& text) {
  Words lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

class Folder {
 public:
  Folder() { fs::create_directories(path_); }
  ~Folder() { fs::remove_all(path_); }
  std::string operator/(const std::string& name) const { return path_ / name; }
  std::string Read(const std::string& name) const {
    std::ostringstream text;
    text << std::ifstream(path_ / name).rdbuf();
    return text.str();
  }

 private:
  fs::path path_ = fs::path(testing::TempDir()) / fmt::format("rankwise test {}", getpid());
};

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
      {{"-n", "1", "--hostfile", "/no/such", "true"}, "cannot read /no/such"},
      {{"-n", "1", "--hostfile", "/dev/zero", "true"}, "over 16 MiB"},
      {{"-n", "1", "--env", "NOT_SET_ANYWHERE", "true"}, "NOT_SET_ANYWHERE"}};
  for (const auto& [arguments, pattern] : cases) Expect(Complete(Launch(arguments)), 2, {pattern});
  Expect(Complete(Launch({"-n", "1", "--log-dir", "/dev/null/x", "true"})), 1, {"cannot write"});
  Expect(Complete(Launch({"-n", "1", "no-such-program"})), 127, {"cannot run \"no-such-program\""});
  Expect(Complete(Launch({"-n", "1", "true"}), {{"PATH", "/no/such"}}), 127,
         {"cannot run \"mpirun\""});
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
  const Folder folder;
  std::ofstream(folder / "hosts")
      << "\xef\xbb\xbf# rack 1\r\n\r\n  node1\tSlots = 1 max_slots=8 # old\r\nnode2:1\r\nnode2 1";
  EXPECT_THAT(places({"--hostfile", folder / "hosts"}),
              UnorderedElementsAre("0/3 node1 0", "1/3 node2 0", "2/3 node2 1"));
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

TEST(Hosts, InfoFindsASmallDevShm) {
  Expect(
      Complete(OnHosts(
          {"sh", "-c", "mount -t tmpfs -o size=8m none /dev/shm && \"$0\" info -n 2", kCommand})),
      1, {"Problem: /dev/shm has 8 MiB free.*--shm-size"});
}

TEST(Info, DescribesTheHostAndGivesRemedies) {
  Expect(Complete({kCommand, "info"}), 0,
         {"MPI +Open MPI v[45]", "share memory +yes", "/dev/shm +[0-9]", "rank 0 +CPU",
          "No problems"});
  Expect(Complete({kCommand, "info"}, {{"PATH", "/no/such"}, {"RANKWISE_TIMEOUT", "soon"}}), 1,
         {"Problem: there is no working mpirun", "Problem: RANKWISE_TIMEOUT"});
  Expect(Complete({"sh", "-c", "ulimit -f 100; \"$0\" info", kCommand}), 1,
         {"share memory +no", "ulimit -f"});
}

// The processes of a job whose ranks have all announced themselves.
std::vector<pid_t> AwaitRanks(Process& job, int count) {
  std::vector<pid_t> pids(count);
  EXPECT_TRUE(job.AwaitOutput(", process ", count)) << job.output();
  for (const std::string& line : Lines(job.output())) {
    pids.at(std::stoi(line.substr(line.find(' ')))) = std::stoi(line.substr(line.rfind(' ')));
  }
  return pids;
}

// Other jobs may be running too.
nlohmann::json JobOf(pid_t first_rank) {
  const auto all = nlohmann::json::parse(Complete({kCommand, "inspect", "--json"}).output);
  for (const nlohmann::json& job : all["jobs"]) {
    if (job["ranks"][0]["pid"] == first_rank) return job;
  }
  return nullptr;
}

TEST(Inspect, ShowsFrozenJobsApartAndKeepsNamesAsText) {
  Process first(Launch({"-n", "2", kRank, "stall", "1", "d\"p\x1b[2J\n\xc2\x9b é \xff\xe2\x82"}),
                Local());
  Process second(Launch({"-n", "1", kRank, "stall", "0"}), Local());
  const std::vector<pid_t> pids = AwaitRanks(first, 2);
  const pid_t other = AwaitRanks(second, 1).front();
  ASSERT_FALSE(HasFailure());
  Process watch({kCommand, "inspect", "--watch", "--json"});
  ASSERT_TRUE(watch.AwaitOutput("\n", 2));
  while (JobOf(pids[0])["ranks"][0]["call"]["awaited"] != 1)
    ASSERT_FALSE(first.Wait(Process::Seconds(0.05)));
  for (const pid_t pid : pids) kill(pid, SIGSTOP);

  const nlohmann::json job = JobOf(pids[0]);
  EXPECT_EQ(job["size"], 2);
  ASSERT_EQ(job["ranks"].size(), 2);
  EXPECT_EQ(job["ranks"][0]["call"]["text"], "AllReduce(sum, float32[8])");
  EXPECT_EQ(job["ranks"][0]["call"]["group"], "d\"p\x1b[2J\n\xc2\x9b é \ufffd\ufffd");
  EXPECT_EQ(job["ranks"][1]["call"]["in_progress"], false);
  EXPECT_EQ(JobOf(other)["ranks"][0]["state"], "working");

  const Result table = Complete({kCommand, "inspect"});
  Expect(table, 0,
         {fmt::format("0 +{} +CPU +frozen [^\n]* s +rank 1 +AllReduce[^\n]* at scripted_rank.cc:",
                      pids[0]),
          fmt::format("1 +{} +CPU +frozen [^\n]* s +- +after AllReduce", pids[1])});
  EXPECT_THAT(table.output, HasSubstr(R"(d"p\x1b[2J\n\x9b é \xff\xe2\x82 )"));
  for (Process* run : {&first, &second}) run->Signal(SIGTERM);
  for (Process* run : {&first, &second}) Expect(Finish(*run), 128 + SIGTERM, {});
}

Variables Gpus(int count, Variables variables = {}) {
  variables.insert(
      {{"RANKWISE_DEVICE_TARGET", "auto"}, {"SIMULATED_GPU_COUNT", std::to_string(count)}});
  return variables;
}

// Every collective and form must give right results. How fast is not for a test to say.
void ExpectBenchToBeRight(const char* command, const Variables& variables,
                          const std::string& peer) {
  for (const Words& form : {Words{"--uneven", "--async", "--dtype", "Int64", "--op", "max"},
                            Words{"--communication-tensors", "--in-place", "--misaligned"}}) {
    const Words bench = {command, "bench", "all",       "-e", "200K",
                         "-f",    "150",   "--seconds", "0",  "--json"};
    const Result result = Complete(Launch(Words{"-n", "3", "--"} + bench + form), variables);
    ASSERT_EQ(result.status, 0) << result.output;
    const nlohmann::json report =
        nlohmann::json::parse(result.output.substr(result.output.find('{')));
    EXPECT_THAT(report.at("peer").get<std::string>(), HasSubstr(peer));
    EXPECT_EQ(report.at("wrong"), 0);
    EXPECT_EQ(report.at("rows").size(), 10 * 3 + 1);
    EXPECT_TRUE(report.at("rows").at(0).contains("peer_time_us"));
  }
}

TEST(Bench, ChecksEveryCollectiveBesideMpi) { ExpectBenchToBeRight(kCommand, {}, "MPI"); }

TEST(Bench, PrintsATableAndRefusesUnknownNames) {
  const Words bench = Launch({"-n", "2", "--", kCommand, "bench", "-e", "8", "--seconds", "0"});
  Expect(Complete(bench + Words{"All_Reduce", "-d", "bfloat16"}), 0,
         {"busbw +#wrong", " 8 +4 bfloat16 +sum .* 0 +- +-", "wrong elements: 0 OK"});
  Expect(Complete({kCommand, "bench", "allsum"}), 2,
         {"no collective \"allsum\"; choose from allreduce"});
  Expect(Complete({kCommand, "bench", "--factor", "1"}), 2, {"--factor above 1"});
}

TEST(Simulated, BenchChecksEveryCollectiveBesideNccl) {
  ExpectBenchToBeRight(kSimulatedCommand, {{"RANKWISE_DEVICE_TARGET", "GPU"}}, "NCCL");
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

TEST(Simulated, SingleCardModeSharesOneGpu) {
  const Words program = {kSimulatedRank, "nothing", "0"};
  Expect(Complete(Launch({"-n", "2", "--single-card"}) + program, Gpus(1)), 0,
         {"rank 1: sum 2, device 0"});
  Expect(Complete(Launch({"-n", "2"}) + program, Gpus(1)), 1,
         {"would share GPU 0", "failed first"});
}

TEST(Simulated, InspectShowsEachRanksGpu) {
  Process job(Launch({"-n", "2", kSimulatedRank, "stall", "0"}), Local(Gpus(2)));
  EXPECT_EQ(JobOf(AwaitRanks(job, 2).front())["ranks"][1]["device"], "GPU 1");
  job.Signal(SIGINT);
  Expect(Finish(job), 128 + SIGINT, {});
}

}  // namespace
}  // namespace rankwise::test
