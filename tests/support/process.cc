#include "tests/support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <system_error>
#include <thread>

namespace rankwise::test {
namespace {

std::string ReadFile(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::string ReadProcFile(pid_t pid, const char* name) {
  return ReadFile("/proc/" + std::to_string(pid) + '/' + name);
}

std::vector<char*> Pointers(const std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(),
                         [](const std::string& text) { return const_cast<char*>(text.c_str()); });
  return pointers;
}

template <class Condition>
bool Await(Process::Seconds limit, const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

}  // namespace

Process::Process(const std::vector<std::string>& command, const Variables& variables)
    : mark_("TEST_PROCESS_" + std::to_string(getpid()) + '_' +
            std::to_string(std::random_device()()) + "=1"),
      output_(memfd_create("output", MFD_CLOEXEC)) {
  // A file, unlike a pipe, never holds up a program whose test is not reading.
  fcntl(output_, F_SETFL, O_APPEND);
  std::vector<std::string> environment = {mark_};
  for (const auto& [name, value] : variables) environment.emplace_back(name + '=').append(value);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!variables.contains(text.substr(0, text.find('=')))) environment.push_back(text);
  }

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&files, output_, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output_, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;  // A test that runs in the background would pass on that it ignores SIGINT.
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
  const int error = posix_spawnp(&pid_, command.at(0).c_str(), &files, &attributes,
                                 Pointers(command).data(), Pointers(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    close(output_);
    throw std::system_error(error, std::generic_category(), "cannot start " + command[0]);
  }
}

Process::~Process() {
  for (const pid_t member : Family()) kill(member, SIGKILL);
  Signal(SIGKILL);
  Wait();
  close(output_);
}

void Process::Signal(int signal) const {
  if (!status_) kill(pid_, signal);
}

std::string Process::output() const { return ReadFile("/proc/self/fd/" + std::to_string(output_)); }

bool Process::AwaitOutput(std::string_view text, int times, Seconds limit) {
  const auto appeared = [&] {
    const std::string all = output();
    int count = 0;
    for (size_t at = 0; (at = all.find(text, at)) != std::string::npos; ++at) ++count;
    return count >= times;
  };
  Await(limit, [&] { return appeared() || HasEnded(); });
  return appeared();
}

bool Process::HasEnded() {
  if (int status = 0; !status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    status_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  }
  return status_.has_value();
}

std::optional<int> Process::Wait(Seconds limit) {
  Await(limit, [&] { return HasEnded(); });
  return status_;
}

std::vector<pid_t> Process::Family() const {
  std::vector<pid_t> family;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto pid = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    // A zombie has no environment.
    if (pid > 0 && ReadProcFile(pid, "environ").find(mark_) != std::string::npos) {
      family.push_back(pid);
    }
  }
  return family;
}

std::vector<std::string> Process::Survivors(Seconds limit) const {
  Await(limit, [&] { return Family().empty(); });
  std::vector<std::string> commands;
  for (const pid_t member : Family()) {
    std::ranges::replace(commands.emplace_back(ReadProcFile(member, "cmdline")), '\0', ' ');
  }
  return commands;
}

}  // namespace rankwise::test
