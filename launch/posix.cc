#include "launch/posix.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include <cstring>

#include "context/log.h"
#include "context/write.h"

namespace rankwise::launch {
namespace {

constexpr int kTickMilliseconds = 25;

int Checked(int result, const char* call) {
  if (result < 0) internal::Throw<RuntimeError>("{} failed: {}", call, std::strerror(errno));
  return result;
}

bool Await(int descriptor, int16_t events, int milliseconds) {
  pollfd entry = {descriptor, events, 0};
  return poll(&entry, 1, milliseconds) > 0;
}

}  // namespace

void Descriptor::Close() {
  if (number_ >= 0) close(std::exchange(number_, -1));
}

std::string Descriptor::ReadAvailable() {
  if (!HasInput(number_)) return "";
  char buffer[1 << 16];
  const ssize_t count = read(number_, buffer, sizeof(buffer));
  if (count > 0) return {buffer, static_cast<size_t>(count)};
  if (count == 0 || (errno != EINTR && errno != EAGAIN)) Close();
  return "";
}

Pipe MakePipe() {
  int ends[2] = {};
  Checked(pipe2(ends, O_CLOEXEC), "pipe");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Pipe MakeTerminal() {
  constexpr int kFlags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  Descriptor reader(posix_openpt(kFlags));
  const char* name = unlockpt(reader.get()) == 0 ? ptsname(reader.get()) : nullptr;
  Descriptor writer(name == nullptr ? -1 : open(name, kFlags));
  termios modes{};
  if (tcgetattr(writer.get(), &modes) != 0) return MakePipe();
  cfmakeraw(&modes);
  Checked(tcsetattr(writer.get(), TCSANOW, &modes), "tcsetattr");
  return {std::move(reader), std::move(writer)};
}

bool WriteAll(int descriptor, std::string_view bytes) {
  return internal::WriteAll(descriptor, bytes);
}

void AwaitInput(std::initializer_list<int> descriptors) {
  std::vector<pollfd> entries;
  for (const int descriptor : descriptors) entries.push_back({descriptor, POLLIN, 0});
  poll(entries.data(), entries.size(), kTickMilliseconds);
}

bool HasInput(int descriptor) { return Await(descriptor, POLLIN, 0); }

int FreePort() {
  const Descriptor probe(Checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  sockaddr_in address{};
  address.sin_family = AF_INET;
  socklen_t length = sizeof(address);
  Checked(bind(probe.get(), reinterpret_cast<sockaddr*>(&address), length), "bind");
  Checked(getsockname(probe.get(), reinterpret_cast<sockaddr*>(&address), &length), "getsockname");
  return ntohs(address.sin_port);
}

SignalQueue::SignalQueue(const std::vector<int>& signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  sigprocmask(SIG_BLOCK, &set, nullptr);
  // Ignoring is inherited; for SIGCHLD it would also discard the children's statuses.
  for (const int signal : signals) std::signal(signal, SIG_DFL);
  descriptor_ = Descriptor(Checked(signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd"));
}

std::optional<int> SignalQueue::Take() {
  signalfd_siginfo info{};
  if (read(descriptor(), &info, sizeof(info)) <= 0) return std::nullopt;
  return static_cast<int>(info.ssi_signo);
}

int SignalQueue::Await() {
  std::optional<int> signal;
  while (!(signal = Take())) launch::Await(descriptor(), POLLIN, -1);
  return *signal;
}

pid_t Fork(int orphan_signal, const std::function<int()>& body) {
  const pid_t parent = getpid();
  if (const pid_t child = Checked(fork(), "fork"); child != 0) return child;
  setsid();
  prctl(PR_SET_PDEATHSIG, orphan_signal);
  try {
    if (getppid() == parent) _exit(body());
  } catch (const std::exception& error) {
    internal::Log(error.what());
  }
  _exit(EXIT_FAILURE);
}

void CloseAllButStandardDescriptors() { closefrom(STDERR_FILENO + 1); }

int Execute(const std::vector<std::string>& command, int blocked_signal) {
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = const_cast<char*>(command[i].c_str());
  sigset_t blocked;
  sigemptyset(&blocked);
  if (blocked_signal != 0) sigaddset(&blocked, blocked_signal);
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  execvp(command.at(0).c_str(), arguments.data());
  const int error = errno;
  const bool is_here = error == ENOENT && command[0].find('/') == std::string::npos &&
                       access(command[0].c_str(), X_OK) == 0;
  const char* hint = is_here ? ". For the one in this folder, put ./ before it" : "";
  if (command[0].ends_with(".py") && access(command[0].c_str(), R_OK) == 0)
    hint = ". For a script, put python before it";
  internal::Log(
      internal::Message("cannot run \"{}\": {}{}", command[0], std::strerror(error), hint));
  return error == ENOENT ? 127 : 126;
}

bool Succeeds(pid_t child) {
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

std::optional<int> Reap(pid_t child) {
  int status = 0;
  return waitpid(child, &status, WNOHANG) == child ? std::optional(status) : std::nullopt;
}

int ShellStatus(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

std::string DescribeEnd(int wait_status) {
  if (!WIFSIGNALED(wait_status))
    return fmt::format("exited with status {}", WEXITSTATUS(wait_status));
  const int signal = WTERMSIG(wait_status);
  return fmt::format("was killed by signal {} ({})", signal, strsignal(signal));
}

}  // namespace rankwise::launch
