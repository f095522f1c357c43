// Runs the example as a user would. CTest names the programs and the data in variables.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "tests/support/process.h"

namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;

constexpr char kOnCpu[] = R"(env RANKWISE_DEVICE_TARGET=CPU "$EXAMPLE")";
constexpr char kOnSimulatedGpu[] = R"(env RANKWISE_DEVICE_TARGET=GPU "$SIMULATED_EXAMPLE")";
constexpr char kFewSteps[] = R"(--data "$SMALL_DATA" --log-every 1 --show-batches --steps 6)";

struct Outcome {
  int status = 0;
  std::string text;
  std::string last_line;
  std::vector<double> losses;
  std::vector<std::vector<int>> batches;
};

Outcome Shell(const std::string& command) {
  Outcome outcome;
  FILE* pipe = popen(fmt::format("({}) 2>&1", command).c_str(), "r");
  if (pipe == nullptr) throw std::runtime_error("cannot start a shell");
  for (int c = 0; (c = fgetc(pipe)) != EOF;) outcome.text += static_cast<char>(c);
  outcome.status = pclose(pipe);
  std::istringstream lines(outcome.text);
  for (std::string line; std::getline(lines, line); outcome.last_line = line) {
    if (line.starts_with("epoch "))
      outcome.losses.push_back(std::stod(line.substr(line.rfind(' '))));
    if (line.starts_with("samples ")) {
      std::istringstream words(line.substr(line.find(' ')));
      outcome.batches.emplace_back(std::istream_iterator<int>(words), std::istream_iterator<int>());
    }
  }
  return outcome;
}

Outcome Train(int ranks, const std::string& program, const std::string& arguments) {
  Outcome outcome = Shell(fmt::format(R"("$MPIRUN" -n {} {} {})", ranks, program, arguments));
  EXPECT_EQ(outcome.status, 0) << outcome.text;
  EXPECT_THAT(outcome.last_line, testing::MatchesRegex(R"(test accuracy 0\.[0-9]{4})"));
  return outcome;
}

void ExpectSameTraining(const Outcome& actual, const Outcome& expected) {
  ASSERT_EQ(expected.losses.size(), 6);
  ASSERT_EQ(expected.batches.size(), 6);
  EXPECT_EQ(actual.batches, expected.batches);
  EXPECT_THAT(actual.losses, Pointwise(DoubleNear(2e-5), expected.losses));
}

std::string IdxHeader(const std::vector<uint32_t>& dims) {
  std::string header = {0, 0, 8, static_cast<char>(dims.size())};
  for (const uint32_t dim : dims) {
    for (const int shift : {24, 16, 8, 0}) header += static_cast<char>(dim >> shift);
  }
  return header;
}

// Puts the first 250 samples of each part in $SMALL_DATA, as plain files. With their mirror images
// they make an epoch of three batches of 128 and one of 116.
class Example : public testing::Test {
 protected:
  static constexpr uint32_t kSamples = 250;
  static constexpr char kImages[] = "train-images-idx3-ubyte";
  static constexpr char kLabels[] = "train-labels-idx1-ubyte";

  void SetUp() override {
    folder_ = testing::TempDir() + "fashion mnist XXXXXX";
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    setenv("SMALL_DATA", folder_.c_str(), /*replace=*/1);
    for (const std::string part : {"train", "t10k"}) {
      Shorten(part + "-images-idx3-ubyte", {kSamples, 28, 28}, kSamples * 28 * 28);
      Shorten(part + "-labels-idx1-ubyte", {kSamples}, kSamples);
    }
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  void Write(const std::string& name, const std::string& bytes) const {
    std::ofstream(folder_ + "/" + name, std::ios::binary) << bytes;
  }

  static bool AreSameFiles(const std::string& first, const std::string& second) {
    return Shell(fmt::format(R"(cd "$SMALL_DATA" && cmp {} {})", first, second)).status == 0;
  }

  static void ExpectSameBitsInBothModes(const std::string& program) {
    const std::string arguments = R"(--data "$SMALL_DATA" --steps 7 --checkpoint "$SMALL_DATA"/)";
    Train(2, program, arguments + "eager");
    Train(2, program, arguments + "graph --graph");
    EXPECT_TRUE(AreSameFiles("eager", "graph"));
  }

  static void ExpectRefusal(const std::string& reason, const std::string& arguments = kFewSteps) {
    const Outcome outcome = Shell(fmt::format("{} {}", kOnCpu, arguments));
    EXPECT_NE(outcome.status, 0);
    EXPECT_THAT(outcome.text, HasSubstr(reason));
  }

 private:
  void Shorten(const std::string& name, const std::vector<uint32_t>& dims, size_t bytes) const {
    const std::string header = IdxHeader(dims);
    const size_t size = header.size() + bytes;
    const Outcome start =
        Shell(fmt::format(R"(gzip -dcf "$DATA"/{}* 2>/dev/null | head -c {})", name, size));
    ASSERT_EQ(start.text.size(), size) << "the data is missing: install dataset-fashion-mnist";
    Write(name, header + start.text.substr(header.size()));
  }

  std::string folder_;
};

TEST_F(Example, TrainsAlikeOnAnyNumberOfRanks) {
  const Outcome alone = Train(1, kOnCpu, kFewSteps);
  for (const int ranks : {2, 3}) ExpectSameTraining(Train(ranks, kOnCpu, kFewSteps), alone);
}

TEST_F(Example, TrainsWithMoreRanksThanSamples) {
  const std::string arguments = fmt::format("{} --batch-size 2 --learning-rate 0.001", kFewSteps);
  ExpectSameTraining(Train(3, kOnCpu, arguments), Train(1, kOnCpu, arguments));
}

TEST_F(Example, SeesEachSampleOnceAnEpochInAnOrderThatTheSeedDecides) {
  const Outcome run = Train(2, kOnCpu, kFewSteps);
  ASSERT_EQ(run.batches.size(), 6);
  std::multiset<int> seen;
  for (int step = 0; step < 4; ++step) {
    seen.insert(run.batches[step].begin(), run.batches[step].end());
  }
  std::multiset<int> all;
  for (uint32_t sample = 0; sample < 2 * kSamples; ++sample) all.insert(sample);
  EXPECT_EQ(seen, all);
  EXPECT_NE(run.batches[4], run.batches[0]);
  EXPECT_NE(Train(1, kOnCpu, fmt::format("{} --seed 9", kFewSteps)).batches, run.batches);
}

TEST_F(Example, EndsWithTheSameBitsAfterAKillInMidEpoch) {
  // An epoch has 125 steps, so no checkpoint falls at the end of one.
  const std::string arguments =
      R"(--data "$SMALL_DATA" --batch-size 4 --epochs 8 --learning-rate 0.002 --log-every 38)"
      R"( --checkpoint-every 37 --checkpoint "$SMALL_DATA"/)";
  Train(2, kOnCpu, arguments + "undisturbed");

  rankwise::test::Process job(
      {"sh", "-c",
       R"(exec "$RANKWISE" run -n 2 --max-restarts 1 "$EXAMPLE" )" + arguments + "killed"},
      {{"RANKWISE_DEVICE_TARGET", "CPU"},
       {"OMPI_MCA_btl", "self,vader"},
       {"OMPI_MCA_oob_tcp_if_include", "lo"}});
  ASSERT_TRUE(job.AwaitOutput("step 38/1000")) << job.output();
  for (const pid_t process : job.Family()) {
    std::string name;
    std::ifstream(fmt::format("/proc/{}/comm", process)) >> name;
    if (name == "fashion_mnist" && kill(process, SIGKILL) == 0) break;
  }
  ASSERT_EQ(job.Wait(), 0) << job.output();
  EXPECT_THAT(job.output(), HasSubstr("resuming after step"));
  EXPECT_THAT(job.output(), testing::Not(HasSubstr("resuming after step 1000")));
  EXPECT_TRUE(AreSameFiles("undisturbed", "killed"));
}

TEST_F(Example, SeesEachSampleOnceWhenResumedOnOtherRanks) {
  const std::string arguments = fmt::format(R"({} --checkpoint "$SMALL_DATA"/state)", kFewSteps);
  Outcome both = Train(2, kOnCpu, arguments + " --stop-after 2");
  const Outcome rest = Train(3, kOnCpu, arguments);
  both.batches.insert(both.batches.end(), rest.batches.begin(), rest.batches.end());
  both.losses.insert(both.losses.end(), rest.losses.begin(), rest.losses.end());
  ExpectSameTraining(both, Train(1, kOnCpu, kFewSteps));
  ExpectRefusal("the checkpoint needs --batch-size 128", arguments + " --batch-size 9");
  Write("state", "damaged!!");
  ExpectRefusal("is not a checkpoint", arguments);
}

TEST_F(Example, GivesTheSameBitsInBothModes) { ExpectSameBitsInBothModes(kOnCpu); }

TEST_F(Example, OnAMeshAgreesWithOneRank) {
  const Outcome outcome = Shell(R"(RANKWISE_DEVICE_TARGET=CPU "$MPIRUN" -n 4 "$MESH_EXAMPLE")");
  EXPECT_EQ(outcome.status, 0) << outcome.text;
  EXPECT_THAT(outcome.text, testing::ContainsRegex(R"(loss 0\.[01][0-9]+ on the mesh)"));
}

TEST_F(Example, ReadsGzippedFilesAndRefusesDamagedOnes) {
  const Outcome plain = Train(1, kOnCpu, kFewSteps);
  ASSERT_EQ(Shell(R"(gzip "$SMALL_DATA"/*)").status, 0);
  EXPECT_EQ(Train(1, kOnCpu, kFewSteps).text, plain.text);
  ASSERT_EQ(Shell(R"(truncate -s -4 "$SMALL_DATA"/train-images*)").status, 0);
  ExpectRefusal("train-images-idx3-ubyte.gz: unexpected end of file");
}

TEST_F(Example, SaysWhatIsWrongWithItsInput) {
  ExpectRefusal("found neither train-images-idx3-ubyte nor", R"(--data "$SMALL_DATA"/absent)");
  ExpectRefusal("--batch-size", "--batch-size 0");

  Write(kLabels, IdxHeader({3}) + "\1\2\3");
  ExpectRefusal("3 labels for 250 images");
  Write(kLabels, IdxHeader({kSamples}) + std::string(kSamples, 10));
  ExpectRefusal("the label 10, outside 0 to 9");
  Write(kImages, "");
  ExpectRefusal("ends within its header");
  Write(kImages, "<html>Not found</html>");
  ExpectRefusal("not an IDX file");
  Write(kImages, IdxHeader({0, 28, 28}));
  ExpectRefusal("no samples");
  Write(kImages, IdxHeader({1, 28, 32}));
  ExpectRefusal("a side of 32, not 28");
  Write(kImages, IdxHeader({UINT32_MAX, 28, 28}) + "abc");
  ExpectRefusal("but 3 follow");
}

TEST(FullRun, ReachesItsAccuracyOnTwoRanks) {
  const std::string line = Train(2, kOnCpu, R"(--data "$DATA")").last_line;
  EXPECT_GE(std::stod(line.substr(line.rfind(' '))), 0.85);
}

using SimulatedGpu = Example;

TEST_F(SimulatedGpu, TrainsAsTheCpuDoes) {
  const Outcome on_cpu = Train(1, kOnCpu, kFewSteps);
  for (const int ranks : {1, 2, 3}) {
    const Outcome on_gpu = Train(ranks, kOnSimulatedGpu, kFewSteps);
    EXPECT_THAT(on_gpu.text, HasSubstr(fmt::format("with {} GPU rank", ranks)));
    ExpectSameTraining(on_gpu, on_cpu);
    EXPECT_EQ(on_gpu.last_line, on_cpu.last_line);
  }
}

TEST_F(SimulatedGpu, GivesTheSameBitsInBothModes) { ExpectSameBitsInBothModes(kOnSimulatedGpu); }

TEST_F(SimulatedGpu, TrainsInSingleCardMode) {
  const std::string one_card =
      fmt::format("env RANKWISE_SINGLE_CARD=1 SIMULATED_GPU_COUNT=1 {}", kOnSimulatedGpu);
  ExpectSameTraining(Train(2, one_card, kFewSteps), Train(1, kOnCpu, kFewSteps));
}

}  // namespace
