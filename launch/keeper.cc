#include "launch/keeper.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "context/launcher.h"
#include "context/launcher_notes.h"
#include "context/log.h"
#include "context/option_text.h"
#include "launch/posix.h"
#include "launch/protocol.h"
#include "launch/rank_state.h"
#include "runtime/backoff.h"
#include "runtime/cpu/cores.h"
#include "runtime/running_time.h"

namespace rankwise::launch {
namespace {

using internal::Clock;
using internal::Launcher;
using internal::RunningTime;

// For a child that is ending anyway, such as a `tee` with output left to write.
constexpr auto kLeftoversGet = std::chrono::milliseconds(500);

void KillChildren() {
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; entry != end;
       entry.increment(error)) {
    const std::optional<int64_t> pid = internal::ParseInteger(entry->path().filename().native());
    // Only a child can be waited for, and its number cannot be reused until it has been.
    siginfo_t info{};
    if (pid && waitid(P_PID, *pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0) kill(*pid, SIGKILL);
  }
}

void SetVariables(const Plan& plan, const Launcher& launcher) {
  for (const std::string& variable : plan.variables) {
    const size_t equals = variable.find('=');
    setenv(variable.substr(0, equals).c_str(), variable.c_str() + equals + 1, 1);
  }
  const int local_size = launcher.local_size.value_or(1);
  for (const auto& [name, value] : {std::pair("RANK", launcher.rank),
                                    {"WORLD_SIZE", launcher.size.value_or(1)},
                                    {"LOCAL_RANK", launcher.local_rank.value_or(0)},
                                    {"LOCAL_WORLD_SIZE", local_size}}) {
    setenv(name, std::to_string(value).c_str(), 1);
  }
  const std::string chosen = fmt::format("{}MASTER_ADDR", kChosenPrefix);
  if (local_size == launcher.size &&
      internal::Variable(chosen.c_str()) == internal::Variable("MASTER_ADDR")) {
    for (const char* name : {"MASTER_ADDR", chosen.c_str()}) setenv(name, "127.0.0.1", 1);
  }
  // mpirun takes a host's slots for its cores, and would let crowded ranks spin.
  if (local_size > std::ssize(internal::OwnCores())) {
    setenv("OMPI_MCA_mpi_yield_when_idle", "1", /*replace=*/0);
  }
}

class Keeper {
 public:
  Keeper(Plan plan, const Launcher& launcher, SignalQueue& signals)
      : plan_(std::move(plan)),
        rank_(launcher.rank),
        spans_hosts_(!launcher.name.empty() && launcher.local_size != launcher.size),
        signals_(signals) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);  // The program's orphans become this process's children.
    SetVariables(plan_, launcher);
    setenv(internal::kNotePipeVariable, internal::NotePipeAddress(notes_.writer.get()).c_str(), 1);
  }

  int Run() {
    Send(Report::Kind::kStarted, internal::HostName());
    program_ = Fork(SIGKILL, [&] { return BecomeProgram(); });
    output_.writer.Close();
    errors_.writer.Close();
    while (ReapChildren()) {
      if (orphaned_ || (state_.wait_status && Clock::now() - ended_at_ > kLeftoversGet))
        KillChildren();
      AwaitInput(
          {signals_.descriptor(), notes_.reader.get(), output_.reader.get(), errors_.reader.get()});
      while (const std::optional<int> signal = signals_.Take()) Obey(*signal);
      Relay();
    }
    while (Relay()) {
    }
    if (!orphaned_) Send(Report::Kind::kEnded, std::to_string(*state_.wait_status));
    if (!state_.Failed() && !ordered_to_stop_) return EXIT_SUCCESS;
    // Were this to exit, mpirun would kill the other ranks before they have said what they know.
    while (!orphaned_ && !(last_pulse_ && RunningTime() - *last_pulse_ > kSilentAfter)) {
      AwaitInput({signals_.descriptor()});
      while (const std::optional<int> signal = signals_.Take()) Obey(*signal);
    }
    return EXIT_FAILURE;
  }

 private:
  int BecomeProgram() const {
    dup2(output_.writer.get(), STDOUT_FILENO);
    dup2(errors_.writer.get(), STDERR_FILENO);
    if (chdir(plan_.folder.c_str()) != 0) {
      internal::Throw<IOError>("cannot enter \"{}\" on {}: {}", plan_.folder, internal::HostName(),
                               std::strerror(errno));
    }
    return Execute(plan_.command);
  }

  void Send(Report::Kind kind, std::string text = "") const {
    SendReport(plan_.token, {rank_, kind, std::move(text)});
  }

  // Returns whether there was anything.
  bool Relay(Pipe& pipe, Report::Kind kind) {
    const std::string text = pipe.reader.ReadAvailable();
    if (kind == Report::Kind::kNote) state_.ReadNotes(text);
    if (!text.empty()) Send(kind, text);
    return !text.empty();
  }

  bool Relay() {
    const bool notes = Relay(notes_, Report::Kind::kNote);
    const bool output = Relay(output_, Report::Kind::kOutput);
    return Relay(errors_, Report::Kind::kErrors) || output || notes;
  }

  // Returns whether any is left.
  bool ReapChildren() {
    int status = 0;
    pid_t child = 0;
    while ((child = waitpid(-1, &status, WNOHANG)) > 0) {
      if (child != program_ || state_.wait_status) continue;
      state_.wait_status = status;
      ended_at_ = Clock::now();
      Relay(notes_, Report::Kind::kNote);
      if (state_.Failed() && !orphaned_) Send(Report::Kind::kDying);
    }
    return child == 0;
  }

  void Obey(int signal) {
    // Slurm sends SIGTERM to every process of a job. The launcher gets it too, and gives the
    // orders.
    if (signal == SIGCHLD || signal == SIGPIPE || signal == SIGINT || signal == SIGTERM) return;
    if (signal == kPulse) {
      if (!spans_hosts_) return;
      last_pulse_ = RunningTime();
      Send(Report::Kind::kAlive);
      return;
    }
    if (signal == SIGUSR1 || signal == SIGUSR2) {
      if (!state_.wait_status) kill(program_, signal);
      return;
    }
    (signal == kEndOrder ? orphaned_ : ordered_to_stop_) = true;
    if (state_.wait_status) return;
    const int forwarded = signal == kInterruptOrder ? SIGINT : SIGTERM;
    // To the whole group, as a terminal would; there is none yet just after the fork.
    if (kill(-program_, forwarded) != 0) kill(program_, forwarded);
    kill(-program_, SIGCONT);
  }

  const Plan plan_;
  const int rank_;
  const bool spans_hosts_;  // Under one mpirun. Otherwise a SIGCONT is no pulse.
  SignalQueue& signals_;
  Pipe notes_ = MakePipe();
  Pipe output_ = MakeTerminal();
  Pipe errors_ = MakePipe();
  pid_t program_ = 0;
  RankState state_;
  Clock::time_point ended_at_;
  bool ordered_to_stop_ = false;
  bool orphaned_ = false;
  std::optional<Seconds> last_pulse_;
};

SignalQueue QueueKeepersSignals() {
  return SignalQueue({kInterruptOrder, kTerminateOrder, kEndOrder, kPulse, SIGCHLD, SIGINT, SIGPIPE,
                      SIGTERM, SIGUSR1, SIGUSR2});
}

}  // namespace

int KeepRank(const Plan& plan, const Launcher& place) {
  SignalQueue signals = QueueKeepersSignals();
  return Keeper(plan, place, signals).Run();
}

// mpirun ends a rank with SIGKILL to its process group. So the keeper proper is a child outside
// that group, which lives on to kill the program's descendants.
int KeepRankUnderMpirun() {
  SignalQueue signals = QueueKeepersSignals();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const Plan plan = ImportPlan();
  const Launcher launcher = internal::FindLauncher().value_or(Launcher{});
  const pid_t keeper = Fork(kEndOrder, [&] { return Keeper(plan, launcher, signals).Run(); });
  for (;;) {
    if (const int signal = signals.Await(); signal != SIGCHLD) kill(keeper, signal);
    if (const std::optional<int> status = Reap(keeper)) return ShellStatus(*status);
  }
}

}  // namespace rankwise::launch
