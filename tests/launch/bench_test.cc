#include <nlohmann/json.hpp>

#include "tests/launch/command.h"

namespace rankwise::test {
namespace {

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

}  // namespace
}  // namespace rankwise::test
