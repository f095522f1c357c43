#include "rankwise/context/context.h"

#include <fmt/format.h>

#include <cmath>
#include <fstream>
#include <sstream>
#include <thread>

#include "context/context_internal.h"
#include "context/option_checks.h"
#include "tests/context/expect_error.h"
#include "tests/context/scoped_environment.h"

namespace rankwise {
namespace {

namespace fs = std::filesystem;

#define ACCEPTS(name, Value) \
  []<class V>() { return requires(V value) { ContextUpdate{.name = value}; }; }.operator()<Value>()
static_assert(ACCEPTS(device_id, int) && ACCEPTS(device_id, size_t));
static_assert(!ACCEPTS(device_id, const char*) && !ACCEPTS(device_id, bool) &&
              !ACCEPTS(device_id, double));
static_assert(ACCEPTS(enable_profiling, bool));
static_assert(!ACCEPTS(enable_profiling, int) && !ACCEPTS(enable_profiling, const char*));
static_assert(ACCEPTS(device_target, const char*) && ACCEPTS(save_dump_path, fs::path));
static_assert(!ACCEPTS(device_target, int) && !ACCEPTS(profiling_options, bool));
static_assert(ACCEPTS(timeout, std::chrono::minutes) && ACCEPTS(timeout, double));
static_assert(!ACCEPTS(timeout, bool) && !ACCEPTS(timeout, const char*));
static_assert(ACCEPTS(mode, Mode) && !ACCEPTS(mode, int));
static_assert(std::convertible_to<bool, Flag> && !std::convertible_to<int, Flag> &&
              !std::convertible_to<const char*, Flag>);

std::vector<OptionValue> AllValues() {
  std::vector<OptionValue> values;
  for (const OptionInfo& option : DescribeOptions()) values.push_back(GetContext(option.name));
  return values;
}

Context ReadFrom(std::initializer_list<std::string> assignments) {
  const ScopedEnvironment environment(assignments);
  ResetContext();
  return GetContext();
}

// Each test starts from the defaults, in an empty folder.
class ContextTest : public testing::Test {
 protected:
  void SetUp() override {
    ReadFrom({});
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    fs::current_path(folder_);
  }
  void TearDown() override {
    fs::current_path(start_);
    fs::remove_all(folder_);
  }

 private:
  fs::path start_ = fs::current_path();
  std::string folder_ = fs::temp_directory_path() / "context_test.XXXXXX";
};

TEST_F(ContextTest, HasDefaults) {
  const Context context = GetContext();
  EXPECT_EQ(context.device_id, 0);
  EXPECT_EQ(internal::ChosenDeviceId(), std::nullopt);
  EXPECT_EQ(context.device_target, "auto");
  EXPECT_EQ(context.mode, Mode::kPyNative);
  EXPECT_EQ(context.save_dump_path, ".");
  EXPECT_FALSE(context.enable_dump || context.enable_profiling || context.save_graphs);
}

TEST_F(ContextTest, AnOptionKeepsItsValueWhileOthersChange) {
  const NamedOptions options = {{"mode", Mode::kGraph},
                                {"device_id", 1},
                                {"device_target", "GPU"},
                                {"enable_dump", true},
                                {"enable_profiling", true},
                                {"profiling_options", R"({"task_trace": "on", "other": ""})"},
                                {"timeout", std::chrono::minutes(2)},
                                {"print_file_path", "out.txt"}};
  for (const auto& [name, value] : options) SetContext(name, value);
  for (const auto& [name, value] : options) EXPECT_EQ(GetContext(name), value) << name;

  SetContext({.device_target = "Ascend", .enable_dump = false, .mode = Mode::kPyNative});
  const Context context = GetContext();
  EXPECT_EQ(context.device_target, "Ascend");
  EXPECT_FALSE(context.enable_dump);
  EXPECT_EQ(context.mode, Mode::kPyNative);
  EXPECT_TRUE(context.enable_profiling);
  EXPECT_EQ(internal::ChosenDeviceId(), 1);
}

TEST_F(ContextTest, TakesWhatPeopleType) {
  SetContextByName({{" Device_Target", " gpu\r\n"}, {"timeout", 90}, {"mode", 0}});
  EXPECT_EQ(GetContext().device_target, "GPU");
  EXPECT_EQ(GetContext().timeout, Seconds(90));
  EXPECT_EQ(GetContext().mode, Mode::kGraph);
}

TEST_F(ContextTest, RefusesWrongTypes) {
  const NamedOptions options = {{"device_id", "cpu"},
                                {"device_id", true},
                                {"device_id", 1.0},
                                {"device_target", 123},
                                {"save_dump_path", 1},
                                {"enable_profiling", 1},
                                {"enable_profiling", "1"},
                                {"profiling_options", true},
                                {"profiling_options", 1},
                                {"variable_memory_max_size", true},
                                {"variable_memory_max_size", 1},
                                {"mode", true},
                                {"timeout", "5"}};
  const std::vector<OptionValue> before = AllValues();
  for (const auto& option : options) {
    EXPECT_ERROR(TypeError, option.first, SetContext(option.first, option.second));
  }
  EXPECT_EQ(AllValues(), before);
}

TEST_F(ContextTest, RefusesWrongValues) {
  const NamedOptions options = {{"device_id", -1},
                                {"device_id", 4096},
                                {"device_target", "TPU"},
                                {"mode", 2},
                                {"mode", int64_t{1} << 32},
                                {"modex", "ge"},
                                {"profiling_options", "[1]"},
                                {"profiling_options", "{"},
                                {"save_dump_path", ""},
                                {"save_graphs_path", std::string("a\0b", 3)},
                                {"seed", -2},
                                {"timeout", 0},
                                {"warn_after", std::nan("")}};
  for (const auto& option : options) {
    EXPECT_ERROR(ValueError, option.first, SetContext(option.first, option.second));
  }
  EXPECT_ERROR(ValueError, "warn_after", GetContext("unknown"));
  EXPECT_ERROR(ValueError, "2^63", SetContext({.seed = UINT64_MAX}));
  EXPECT_ERROR(ValueError, "null", SetContext("device_target", static_cast<char*>(nullptr)));
}

TEST_F(ContextTest, TheMemoryCapNeedsAUnitAndMustFitTheTarget) {
  SetContext({.device_target = "Ascend"});
  for (const char* size : {"", "1G", "3", "0GB", "-1GB", "nanGB", "32GB"}) {
    EXPECT_ERROR(ValueError, "variable_memory", SetContext({.variable_memory_max_size = size}));
  }
  SetContext({.variable_memory_max_size = "3GB"});
  EXPECT_EQ(internal::MemoryCap(GetContext()), int64_t{3} << 30);
  SetContext({.variable_memory_max_size = " 0.5 mb"});
  EXPECT_EQ(internal::MemoryCap(GetContext()), 512 << 10);
  EXPECT_ERROR(ValueError, "target CPU",
               SetContext({.device_target = "CPU", .variable_memory_max_size = "9999TB"}));
}

TEST_F(ContextTest, ChecksPaths) {
  SetContext({.save_graphs = true, .save_graphs_path = "graphs/run 1"});
  EXPECT_TRUE(fs::is_directory("graphs/run 1"));
  EXPECT_EQ(GetContext().save_graphs_path, fs::current_path() / "graphs/run 1");

  std::ofstream("file").put('x');
  for (const char* folder : {"./", "graphs", "absent/"}) {
    EXPECT_ERROR(IOError, "is a folder", SetContext({.print_file_path = folder}));
  }
  EXPECT_ERROR(IOError, "is a file", SetContext({.save_dump_path = "file"}));
  EXPECT_ERROR(IOError, "cannot create", SetContext({.save_graphs_path = "file/below"}));
}

TEST_F(ContextTest, AFailedCallChangesNothing) {
  const std::vector<OptionValue> before = AllValues();
  EXPECT_THROW(SetContext({.device_id = 3, .save_graphs_path = "graphs", .timeout = -1}),
               ValueError);
  EXPECT_EQ(AllValues(), before);
  EXPECT_EQ(internal::ChosenDeviceId(), std::nullopt);
  EXPECT_FALSE(fs::exists("graphs"));
}

TEST_F(ContextTest, ReadsTheEnvironment) {
  const Context context =
      ReadFrom({"RANKWISE_DEVICE_ID= 3\r", "rankwise_device_target=cpu", "RANKWISE_SINGLE_CARD=Yes",
                "RANKWISE_SHARED_MEMORY=off", "RANKWISE_TIMEOUT=inf", "RANKWISE_WARN_AFTER=250 ms",
                "RANKWISE_SEED="});
  EXPECT_EQ(internal::ChosenDeviceId(), 3);
  EXPECT_EQ(context.device_target, "CPU");
  EXPECT_TRUE(context.single_card);
  EXPECT_FALSE(context.shared_memory);
  EXPECT_EQ(context.timeout, kForever);
  EXPECT_EQ(context.warn_after, Seconds(0.25));
  EXPECT_EQ(context.seed, -1);
  SetContext({.device_id = 5});
  EXPECT_EQ(GetContext().device_id, 5);
}

TEST_F(ContextTest, NamesABadVariable) {
  for (const std::string assignment :
       {"RANKWISE_DEVICE_ID=1.5", "RANKWISE_SINGLE_CARD=2", "RANKWISE_TIMEOUT=soon",
        "RANKWISE_DEVICE_TARGET=TPU", "RANKWISE_MODE=0"}) {
    EXPECT_ERROR(ValueError, assignment.substr(0, assignment.find('=')), ReadFrom({assignment}));
  }
  EXPECT_ERROR(ValueError, "twice", ReadFrom({"RANKWISE_SEED=1", "rankwise_seed=2"}));
  testing::internal::CaptureStderr();
  ReadFrom({"RANKWISE_TIMEOUTS=1"});
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("TIMEOUTS is ignored"));
}

TEST_F(ContextTest, APinnedOptionStays) {
  SetContext({.device_id = 2, .enable_dump = true});
  {
    const internal::OptionPin pin("device_id", "it is in use");
    EXPECT_ERROR(RuntimeError, "must stay 2: it is in use", SetContext({.device_id = 1}));
    SetContext({.device_id = 2});
    const Context reset = ReadFrom({});
    EXPECT_EQ(reset.device_id, 2);
    EXPECT_FALSE(reset.enable_dump);
  }
  EXPECT_EQ(ReadFrom({}).device_id, 0);
}

TEST_F(ContextTest, SettingTheSeedRestartsTheGenerator) {
  const auto first_draw = [](int seed) {
    SetContext({.seed = seed});
    return internal::DrawSeed();
  };
  const uint64_t draw = first_draw(7);
  EXPECT_NE(internal::DrawSeed(), draw);
  EXPECT_EQ(first_draw(7), draw);
  EXPECT_NE(first_draw(-1), first_draw(-1));
}

TEST_F(ContextTest, AnotherThreadSeesWholeUpdates) {
  SetContext({.device_id = 0, .seed = 0});
  const std::jthread writer([] {
    for (int i = 0; i < 2000; ++i) SetContext({.device_id = i, .seed = i});
  });
  for (int i = 0; i < 2000; ++i) {
    const Context context = GetContext();
    ASSERT_EQ(context.device_id, context.seed);
  }
}

TEST_F(ContextTest, TheManualListsEveryOption) {
  std::string table = "| Option | Type | Default | Meaning |\n|---|---|---|---|\n";
  for (const OptionInfo& option : DescribeOptions()) {
    table += fmt::format("| `{}` | {} | `{}` | {} |\n", option.name, option.type,
                         option.default_value, option.meaning);
  }
  std::ostringstream page;
  page << std::ifstream(CONTEXT_PAGE).rdbuf();
  EXPECT_NE(page.str().find(table + '\n'), std::string::npos) << CONTEXT_PAGE " must hold:\n"
                                                              << table;
}

}  // namespace
}  // namespace rankwise
