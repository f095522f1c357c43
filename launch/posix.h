#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Descriptors, signals and child processes. Failures of the system throw a RuntimeError.
namespace rankwise::launch {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() { Close(); }

  int get() const { return number_; }  // Negative once closed, which poll() skips.
  void Close();
  // What has arrived, if anything. Closes at the end of the input.
  std::string ReadAvailable();

 private:
  int number_;
};

// Neither end survives an exec.
struct Pipe {
  Descriptor reader;
  Descriptor writer;
};
Pipe MakePipe();
// A terminal that changes no bytes, so that its writer flushes each line; a pipe if none is free.
Pipe MakeTerminal();

// Returns whether all was written.
bool WriteAll(int descriptor, std::string_view bytes);
// Returns when one of them can be read, or after a few hundredths of a second.
void AwaitInput(std::initializer_list<int> descriptors);
bool HasInput(int descriptor);

// A TCP port that nothing on this host uses now.
int FreePort();

// Blocks these signals for good, and queues them.
class SignalQueue {
 public:
  explicit SignalQueue(const std::vector<int>& signals);
  int descriptor() const { return descriptor_.get(); }
  std::optional<int> Take();
  int Await();

 private:
  Descriptor descriptor_;
};

// Runs `body` in a child that leads a new session and gets `orphan_signal` if this process dies.
pid_t Fork(int orphan_signal, const std::function<int()>& body);
// For such a child that does not exec, and never returns to its parent's objects.
void CloseAllButStandardDescriptors();
// Becomes `command`, with no other signal blocked. If that fails, says why and returns a shell's
// status.
int Execute(const std::vector<std::string>& command, int blocked_signal = 0);
// Waits for a child, and returns whether it exited with 0.
bool Succeeds(pid_t child);
// The wait status of a child that has ended.
std::optional<int> Reap(pid_t child);
// A wait status as a shell gives it.
int ShellStatus(int wait_status);
// Such as "exited with status 3" or "was killed by signal 9 (Killed)".
std::string DescribeEnd(int wait_status);

}  // namespace rankwise::launch
