#include "launch/run.h"

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <random>

#include "context/log.h"
#include "context/option_checks.h"
#include "context/option_text.h"
#include "launch/attempt.h"
#include "launch/layout.h"
#include "launch/text.h"
#include "parallel/transport/socket/handshake.h"

namespace rankwise::launch {
namespace {

using internal::Throw;

bool IsForwarded(std::string_view name) {
  // Slurm gives each host its own.
  if (name == "CUDA_VISIBLE_DEVICES") return internal::Variable("SLURM_JOB_ID").empty();
  return internal::Folded(name).starts_with("rankwise_") || name.starts_with("NCCL_") ||
         name.starts_with("UCX_") || name.starts_with("FI_") || name == "CUDA_DEVICE_ORDER" ||
         name == "MASTER_ADDR" || name == "MASTER_PORT" || name == "OMP_NUM_THREADS" ||
         name == "PATH" || name == "LD_LIBRARY_PATH" || name == "PYTHONPATH";
}

bool SetsGrace(std::string_view variable) {
  return internal::SetsVariable(variable, "RANKWISE_GRACE");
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

// Ranks that cannot load MPI need a secret. mpirun sends it to the other hosts unencrypted, so the
// job gets a new one, and the user's own leaves both the plan and this process's environment.
void ReplaceSecret(std::vector<std::string>& variables) {
  const auto sets_secret = [](std::string_view variable) {
    return internal::SetsVariable(variable, internal::kSecretVariable);
  };
  for (const std::string& variable : variables) {
    if (sets_secret(variable)) unsetenv(variable.substr(0, variable.find('=')).c_str());
  }
  std::erase_if(variables, sets_secret);
  variables.push_back(
      fmt::format("{}={}", internal::kSecretVariable, internal::sockets::RandomText(32)));
}

// A later one overrides an earlier one.
std::vector<std::string> Variables(const RunOptions& options, const Layout& layout) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const char* equals = std::strchr(*entry, '=');
    if (equals != nullptr && IsForwarded({*entry, equals})) variables.emplace_back(*entry);
  }
  variables.insert(variables.end(), layout.variables.begin(), layout.variables.end());
  if (!layout.mpirun.empty()) ReplaceSecret(variables);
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
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, no child's status could be read.
  const Layout layout = ChooseLayout(options);
  Plan plan = {.token = fmt::format("@{:08x}", std::random_device()()),
               .folder = std::filesystem::current_path(),
               .variables = Variables(options, layout),
               .command = options.command};
  const Seconds grace = GraceOf(plan.variables);
  if (layout.mpirun.empty())
    plan.variables.push_back(fmt::format("{}={}", internal::kLaunchVariable, layout.job_id));
  plan.variables.emplace_back();
  const off_t start_of_input = lseek(STDIN_FILENO, 0, SEEK_CUR);  // Negative unless it is a file.

  RankOutput output(layout, options.tag_output, options.log_folder);
  SignalQueue signals = Attempt::QueueSignals();
  for (int restarts = 0;; ++restarts) {
    plan.variables.back() = fmt::format("RESTART_COUNT={}", restarts);
    const Attempt::Outcome outcome = Attempt(layout, plan, grace, signals, output).Finish();
    if (outcome.interrupted_by != 0) DieOf(outcome.interrupted_by);
    if (outcome.status == 0) return output.lost_any() ? EXIT_FAILURE : EXIT_SUCCESS;
    if (restarts == options.max_restarts) return outcome.status;
    output.Say(internal::Message("restart {} of {}\n", restarts + 1, options.max_restarts));
    if (start_of_input >= 0) lseek(STDIN_FILENO, start_of_input, SEEK_SET);
  }
}

}  // namespace rankwise::launch
