#pragma once

#include <chrono>
#include <csignal>
#include <string>
#include <string_view>
#include <vector>

// How `rankwise run` and its ranks' keepers talk. All of it may go through mpirun, so it takes
// forms that mpirun leaves alone: the plan in the environment, orders as signals, and reports on
// stderr.
namespace rankwise::launch {

// The argument that makes the command a keeper.
inline constexpr std::string_view kKeeperArgument = "keep-rank";
// The argument that makes it become the command that follows, with SIGTERM blocked.
inline constexpr std::string_view kShieldArgument = "block-sigterm";

struct Plan {
  std::string token;  // Marks this launch's reports.
  std::string folder;
  std::vector<std::string> variables;  // Each NAME=VALUE.
  std::vector<std::string> command;
};
// Puts the plan in this process's environment, from where mpirun takes it to every host.
void ExportPlan(const Plan& plan);
// Takes it out again.
Plan ImportPlan();

// mpirun answers SIGINT and SIGTERM by killing the job, so they travel as signals that it forwards.
inline constexpr int kInterruptOrder = SIGALRM;
inline constexpr int kTerminateOrder = SIGABRT;
// mpirun kills the job on this one, and a keeper its rank. Both also get it if their parent dies.
inline constexpr int kEndOrder = SIGHUP;

// In a job on several hosts the launcher sends a pulse, and the keepers answer. Only
// once the job has failed does either side give up on the other for its silence.
inline constexpr int kPulse = SIGCONT;
inline constexpr std::chrono::seconds kPulseEvery(1);
inline constexpr std::chrono::seconds kSilentAfter(5);

// RW_CHOSEN_MASTER_PORT holds the value of MASTER_PORT if the launcher chose that, and not the
// user.
inline constexpr std::string_view kChosenPrefix = "RW_CHOSEN_";

struct Report {
  enum class Kind : char {
    kStarted = 's',  // With the host's name.
    kAlive = 'a',
    kOutput = 'o',
    kErrors = 'e',
    kNote = 'n',   // With a piece of the stream of launcher_notes.h.
    kDying = 'd',  // The program has ended badly; its last output is still to come.
    kEnded = 'x',  // With its wait status.
  };
  int rank = 0;
  Kind kind = Kind::kOutput;
  std::string text;
};
// Long text becomes several reports.
void SendReport(std::string_view token, const Report& report);

// Separates reports from mpirun's own messages.
class ReportReader {
 public:
  struct Batch {
    std::vector<Report> reports;
    std::string other_text;
  };

  explicit ReportReader(std::string token) : token_(std::move(token)) {}
  Batch Read(std::string_view bytes);

 private:
  std::string token_;
  std::string unfinished_line_;
};

}  // namespace rankwise::launch
