#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rankwise::test {

// A program that a test starts, and everything that the program starts in turn. It leads a session
// of its own. Whatever is left of it is killed on destruction.
class Process {
 public:
  using Variables = std::map<std::string, std::string>;
  using Seconds = std::chrono::duration<double>;
  static constexpr Seconds kPatience{60};

  // `variables` are added to the test's own. Throws if the program cannot be started.
  explicit Process(const std::vector<std::string>& command, const Variables& variables = {});
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  pid_t pid() const { return pid_; }
  void Signal(int signal) const;

  // Standard output and standard error so far, in the order in which they were written.
  std::string output() const;
  // Whether `text` appears `times` times before the deadline and before the program ends.
  bool AwaitOutput(std::string_view text, int times = 1, Seconds limit = kPatience);
  // The exit status, or 128 plus the signal that ended it. Nothing at the deadline.
  std::optional<int> Wait(Seconds limit = kPatience);

  // The live processes that descend from this one, orphans included, and itself.
  std::vector<pid_t> Family() const;
  // Waits for all of them to end, and returns the command lines of those that have not.
  std::vector<std::string> Survivors(Seconds limit = Seconds(10)) const;

 private:
  bool HasEnded();

  std::string mark_;  // An entry of the environment, which descendants inherit.
  int output_ = -1;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

}  // namespace rankwise::test
