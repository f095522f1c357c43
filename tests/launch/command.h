#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <list>
#include <map>
#include <sstream>

#include "tests/support/process.h"

// The `rankwise` command, driven as a user would, with real mpirun and real ranks.
namespace rankwise::test {

namespace fs = std::filesystem;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::UnorderedElementsAre;
using Words = std::vector<std::string>;
using Variables = Process::Variables;

inline constexpr const char* kCommand = BIN_FOLDER "/rankwise";
inline constexpr const char* kSimulatedCommand = BIN_FOLDER "/rankwise_simulated_command";
inline constexpr const char* kRank = BIN_FOLDER "/scripted_rank";
inline constexpr const char* kSimulatedRank = BIN_FOLDER "/scripted_rank_simulated";

inline Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// With NO_MPIRUN set, the tests of `rankwise run` check its other way to start ranks.
inline Words Launch(const Words& arguments) {
  return Words{kCommand, "run"} + Words(std::getenv("NO_MPIRUN") ? 1 : 0, "--no-mpirun") +
         arguments;
}
inline Words Shell(const std::string& script) { return {"--", "sh", "-c", script}; }
inline Words OnHosts(const Words& command) {
  return Words{SCRIPTS_FOLDER "/pretend-hosts", "2,2", "--exec"} + command;
}

// Keeps jobs on the CPU and on loopback, unless told otherwise.
inline Variables Local(Variables variables = {}) {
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

inline Result Finish(Process& process) {
  const int status = process.Wait().value_or(-1);
  EXPECT_THAT(process.Survivors(), IsEmpty());
  return {status, process.output()};
}

inline Result Complete(const Words& command, const Variables& variables = {}) {
  Process process(command, Local(variables));
  return Finish(process);
}

inline void Expect(const Result& result, int status, const Words& patterns) {
  EXPECT_EQ(result.status, status) << result.output;
  std::string text = result.output;
  std::erase(text, '\0');  // Open MPI 5 prints one, at which a pattern would stop.
  for (const std::string& pattern : patterns) EXPECT_THAT(text, ContainsRegex(pattern));
}

inline Words Lines(const std::string& text) {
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

inline Variables Gpus(int count, Variables variables = {}) {
  variables.insert(
      {{"RANKWISE_DEVICE_TARGET", "auto"}, {"SIMULATED_GPU_COUNT", std::to_string(count)}});
  return variables;
}

}  // namespace rankwise::test
