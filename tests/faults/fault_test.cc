// Runs each scenario that suits FAULT_SETTING under mpirun. With `--scenario NAME` it is one rank.

#include <gmock/gmock.h>

#include <filesystem>
#include <future>
#include <semaphore>

#include "tests/faults/scenario.h"
#include "tests/support/process.h"

namespace faults {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

struct Outcome {
  std::optional<int> status;
  std::string output;
  Texts survivors;
};

Outcome Launch(const Scenario& scenario, Setting setting) {
  // Scenarios mostly wait, so several run at once.
  static std::counting_semaphore places(SANITIZED ? 5 : 9);
  places.acquire();
  const std::shared_ptr<void> place(nullptr, [](void*) { places.release(); });

  const int half = scenario.ranks / 2;
  Texts command = {SCRIPTS "/mpirun-local", "-n", std::to_string(scenario.ranks)};
  if ((setting == kHosts || setting == kGpuHosts) && scenario.wrapper.empty()) {
    command = {SCRIPTS "/pretend-hosts", fmt::format("{},{}", scenario.ranks - half, half)};
  }
  // mpirun would kill the ranks a second after the first exit, which a busy machine may not meet.
  command.insert(command.end(), {"--mca", "odls_base_sigkill_timeout", "2"});
  command.insert(command.end(), {fs::read_symlink("/proc/self/exe"), "--scenario", scenario.name});
  if (!scenario.wrapper.empty())
    command.insert(command.begin(), {"sh", "-c", scenario.wrapper, "sh"});
  std::map<std::string, std::string> variables = scenario.variables;
  variables.emplace("RANKWISE_DEVICE_TARGET", setting >= kGpu ? "GPU" : "CPU");

  variables.emplace("RANKWISE_GRACE", SANITIZED ? "5" : "2");
  rw::test::Process process(command, variables);
  const std::optional<int> status =
      process.Wait(rw::Seconds(90));  // Far below the default timeout.
  return {status, process.output(), process.Survivors()};
}

int Count(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

class ScenarioTest : public testing::Test {
 public:
  ScenarioTest(const Scenario& scenario, std::future<Outcome>& outcome)
      : scenario_(scenario), outcome_(outcome) {}

  void TestBody() override {
    const auto [status, output, survivors] = outcome_.get();
    if (std::getenv("FAULT_SHOW_OUTPUT") != nullptr) Say(output);
    ASSERT_TRUE(status.has_value()) << "the job hangs:\n" << output;
    EXPECT_EQ(*status == 0, scenario_.succeeds) << "status " << *status;
    EXPECT_EQ(*status, scenario_.status.value_or(*status));
    EXPECT_THAT(survivors, IsEmpty());
    Texts printed = scenario_.printed;
    for (size_t rank = 0; rank < scenario_.caught.size(); ++rank) {
      if (scenario_.caught[rank].empty()) continue;
      printed.push_back(fmt::format("rank {} caught {}", rank, scenario_.caught[rank]));
    }
    for (const std::string& text : printed) EXPECT_GT(Count(output, text), 0) << text;
    for (const std::string& text : scenario_.printed_once)
      EXPECT_EQ(Count(output, text), 1) << text;
    for (const std::string& text : scenario_.not_printed) EXPECT_EQ(Count(output, text), 0) << text;
    EXPECT_EQ(Count(output, "WRONG"), 0);
    EXPECT_EQ(Count(output, "Sanitizer") + Count(output, "simulated GPU:"), 0);
    if (scenario_.succeeds && scenario_.caught.empty()) {
      EXPECT_EQ(Count(output, " caught "), 0);
    }
    for (const fs::directory_entry& file : fs::directory_iterator("/dev/shm")) {
      EXPECT_THAT(file.path().string(), Not(HasSubstr("rankwise")));
    }
    if (HasFailure()) Say(output);
  }

 private:
  const Scenario& scenario_;
  std::future<Outcome>& outcome_;
};

int RunSuite() {
  const std::map<std::string, Setting> settings = {
      {"cpu", kCpu}, {"hosts", kHosts}, {"gpu", kGpu}, {"gpu_hosts", kGpuHosts}};
  const char* name = std::getenv("FAULT_SETTING");
  const Setting setting = settings.at(name == nullptr ? "cpu" : name);

  static std::map<std::string, std::future<Outcome>> outcomes;
  struct Starter : testing::EmptyTestEventListener {
    void OnTestSuiteStart(const testing::TestSuite& suite) override {
      for (int i = 0; i < suite.total_test_count(); ++i) {
        const testing::TestInfo& test = *suite.GetTestInfo(i);
        if (!test.should_run()) continue;
        const Scenario& scenario = *std::ranges::find(Scenarios(), test.name(), &Scenario::name);
        outcomes[scenario.name] =
            std::async(std::launch::async, Launch, std::cref(scenario), setting);
      }
    }
    Setting setting = kCpu;
  };
  auto* starter = new Starter;
  starter->setting = setting;
  testing::UnitTest::GetInstance()->listeners().Append(starter);
  for (const Scenario& scenario : Scenarios()) {
    if ((scenario.settings & setting) == 0) continue;
    testing::RegisterTest(
        "Fault", scenario.name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
        [&]() -> testing::Test* { return new ScenarioTest(scenario, outcomes[scenario.name]); });
  }
  return RUN_ALL_TESTS();
}

}  // namespace
}  // namespace faults

int main(int argc, char** argv) {
  if (argc == 3 && std::string_view(argv[1]) == "--scenario") {
    std::ranges::find(faults::Scenarios(), argv[2], &faults::Scenario::name)->program();
    return 0;
  }
  testing::InitGoogleTest(&argc, argv);
  return faults::RunSuite();
}
