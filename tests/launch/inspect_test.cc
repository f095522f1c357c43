#include <nlohmann/json.hpp>

#include "tests/launch/command.h"

namespace rankwise::test {
namespace {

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

TEST(Simulated, InspectShowsEachRanksGpu) {
  Process job(Launch({"-n", "2", kSimulatedRank, "stall", "0"}), Local(Gpus(2)));
  EXPECT_EQ(JobOf(AwaitRanks(job, 2).front())["ranks"][1]["device"], "GPU 1");
  job.Signal(SIGINT);
  Expect(Finish(job), 128 + SIGINT, {});
}

}  // namespace
}  // namespace rankwise::test
