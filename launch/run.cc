#include "launch/run.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <random>

#include "context/log.h"
#include "context/option_checks.h"
#include "context/option_text.h"
#include "launch/attempt.h"
#include "launch/hosts.h"
#include "launch/text.h"

namespace rankwise::launch {
namespace {

using internal::Throw;

std::string ReadHostfile(const std::string& path) {
  constexpr size_t kMaxBytes = 16 << 20;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  char buffer[1 << 16];
  ssize_t count = -1;
  while (file.get() >= 0 && (count = read(file.get(), buffer, sizeof(buffer))) > 0) {
    if (text.append(buffer, count).size() > kMaxBytes) Throw<ValueError>("{} is over 16 MiB", path);
  }
  if (count < 0) Throw<ValueError>("cannot read {}: {}", path, std::strerror(errno));
  return text;
}

// Empty leaves the choice to mpirun: this host, or a scheduler's allocation.
std::vector<Host> ChooseHosts(const RunOptions& options) {
  if (options.hosts) return ShareOut(ParseHosts(*options.hosts, "--hosts"), options.ranks);
  if (options.hostfile) {
    return ShareOut(ParseHosts(ReadHostfile(*options.hostfile), *options.hostfile), options.ranks);
  }
  if (!options.ranks) Throw<ValueError>("give the number of ranks with -n");
  return {};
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

bool IsForwarded(std::string_view name) {
  return internal::Folded(name).starts_with("rankwise_") || name.starts_with("NCCL_") ||
         name == "MASTER_ADDR" || name == "MASTER_PORT" || name == "OMP_NUM_THREADS" ||
         name == "PATH" || name == "LD_LIBRARY_PATH" || name == "PYTHONPATH";
}

bool SetsGrace(std::string_view variable) {
  return internal::Folded(variable).starts_with("rankwise_grace=");
}

Seconds ParseGrace(std::string_view name, std::string_view text) {
  auto grace = std::get<Seconds>(internal::ParseOption(name, text, Seconds()).variant());
  internal::CheckGrace(name, grace);
  return grace;
}

// The ranks' own, as far as the environment says.
Seconds GraceOf(const std::vector<std::string>& variables) {
  Seconds grace = Context().grace;
  for (const std::string_view variable : variables) {
    const std::string_view text = variable.substr(variable.find('=') + 1);
    if (!SetsGrace(variable) || internal::Folded(text).empty()) continue;
    grace = ParseGrace("RANKWISE_GRACE", text);
  }
  return grace;
}

// A later one overrides an earlier one.
std::vector<std::string> Variables(const RunOptions& options) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const char* equals = std::strchr(*entry, '=');
    if (equals != nullptr && IsForwarded({*entry, equals})) variables.emplace_back(*entry);
  }
  for (const std::string& given : options.variables) {
    const char* value = std::getenv(given.c_str());
    const size_t equals = given.find('=');
    if (equals == 0 || (equals == std::string::npos && value == nullptr)) {
      Throw<ValueError>("--env needs NAME=VALUE or the name of a variable that is set, not \"{}\"",
                        Printable(given));
    }
    variables.push_back(equals == std::string::npos ? given + '=' + value : given);
  }
  if (options.grace) {
    ParseGrace("--grace", *options.grace);
    std::erase_if(variables, SetsGrace);
    variables.push_back(fmt::format("RANKWISE_GRACE={}", *options.grace));
  }
  if (options.single_card) variables.emplace_back("RANKWISE_SINGLE_CARD=1");
  return variables;
}

// A shell stops its script or loop only for a command that died of the signal.
[[noreturn]] void DieOf(int signal) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  sigprocmask(SIG_UNBLOCK, &set, nullptr);
  raise(signal);
  _exit(128 + signal);  // A container's first process survives that.
}

}  // namespace

int Run(const RunOptions& options) {
  const std::vector<Host> hosts = ChooseHosts(options);
  int ranks = hosts.empty() ? *options.ranks : 0;
  for (const Host& host : hosts) ranks += host.ranks;
  const std::vector<std::string> mpirun = MpirunCommand(ranks, hosts);
  Plan plan = {.token = fmt::format("@{:08x}", std::random_device()()),
               .folder = std::filesystem::current_path(),
               .variables = Variables(options),
               .command = options.command};
  const Seconds grace = GraceOf(plan.variables);
  plan.variables.emplace_back();

  RankOutput output(ranks, options.tag_output, options.log_folder);
  SignalQueue signals = Attempt::QueueSignals();
  for (int restarts = 0;; ++restarts) {
    plan.variables.back() = fmt::format("RESTART_COUNT={}", restarts);
    const Attempt::Outcome outcome = Attempt(mpirun, plan, ranks, grace, signals, output).Finish();
    if (outcome.interrupted_by != 0) DieOf(outcome.interrupted_by);
    if (outcome.status == 0 || restarts == options.max_restarts) return outcome.status;
    output.Say(internal::Message("restart {} of {}\n", restarts + 1, options.max_restarts));
  }
}

}  // namespace rankwise::launch
