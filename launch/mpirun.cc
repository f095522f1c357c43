#include "launch/mpirun.h"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "launch/posix.h"
#include "launch/protocol.h"

namespace rankwise::launch {

std::string MpirunVersion() {
  Pipe pipe = MakePipe();
  const pid_t child = Fork(SIGKILL, [&] {
    dup2(pipe.writer.get(), STDOUT_FILENO);
    dup2(pipe.writer.get(), STDERR_FILENO);
    return Execute({"mpirun", "--version"});
  });
  const std::string text = Succeeds(child) ? pipe.reader.ReadAvailable() : "";
  return text.substr(0, text.find('\n'));
}

int OpenMpiSeries(const std::string& version) {
  const size_t name = std::min(version.find("Open MPI"), version.find("OpenRTE"));
  const size_t digit = version.find_first_of("0123456789", name);
  return digit == std::string::npos ? 0 : std::stoi(version.substr(digit));
}

// These options mean the same to Open MPI 4.1 and 5.
std::vector<std::string> MpirunCommand(int ranks, const std::vector<Host>& hosts) {
  std::vector<std::string> command = {"mpirun", "-n", std::to_string(ranks)};
  if (geteuid() == 0) command.emplace_back("--allow-run-as-root");
  // By default a rank may get one core for all its threads, NCCL's among them.
  command.insert(command.end(), {"--bind-to", "none", "--map-by", "slot:OVERSUBSCRIBE"});
  // The ranks have had their time when mpirun is told to kill them.
  command.insert(command.end(), {"--mca", "odls_base_sigkill_timeout", "0"});
  std::string list;
  for (const Host& host : hosts) list += fmt::format(",{}:{}", host.name, host.ranks);
  if (!hosts.empty()) command.insert(command.end(), {"--host", list.substr(1)});
  command.push_back(std::filesystem::read_symlink("/proc/self/exe"));
  command.emplace_back(kKeeperArgument);
  return command;
}

}  // namespace rankwise::launch
