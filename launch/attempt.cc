#include "launch/attempt.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "context/log.h"
#include "runtime/running_time.h"

namespace rankwise::launch {
namespace {

using internal::Message;
using internal::RunningTime;

// Ranks that are in no job often fail alike, and this lets each say why.
constexpr Seconds kOthersGet(0.25);
constexpr Seconds kEndingGets(5);
// A wrapper such as `timeout` sends one signal twice: to its child, and to its group.
constexpr Seconds kSameSignalWithin(0.2);

}  // namespace

SignalQueue Attempt::QueueSignals() {
  std::vector<int> signals = {SIGCHLD, SIGINT, SIGPIPE, SIGTERM, SIGUSR1, SIGUSR2};
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) signals.push_back(SIGHUP);  // As it is under nohup.
  return SignalQueue(signals);
}

Attempt::Attempt(const Layout& layout, const Plan& plan, Seconds grace, SignalQueue& signals,
                 RankOutput& output)
    : grace_(grace), signals_(signals), output_(output), roster_(layout), reader_(plan.token) {
  Pipe reports = MakePipe();
  // In sessions of their own the ranks do not get the terminal's Ctrl-C, but nor can they read
  // there.
  Pipe typing = isatty(STDIN_FILENO) != 0 ? MakePipe() : Pipe();
  starter_.emplace(layout, plan, reports.writer, typing.reader);
  reports_ = std::move(reports.reader);
  typing_ = std::move(typing.writer);
  if (typing_.get() >= 0) fcntl(typing_.get(), F_SETFL, O_NONBLOCK);
}

Attempt::Outcome Attempt::Finish() {
  std::optional<int> status;
  while (!(status = starter_->Reap())) {
    AwaitInput({signals_.descriptor(), reports_.get()});
    ReadReports();
    while (const std::optional<int> signal = signals_.Take()) Handle(*signal);
    PassOnTyping();
    Advance();
  }
  while (ReadReports()) {
  }
  output_.Flush(/*everything=*/true);

  if (*status == 0 && roster_.AllEnded() && !roster_.AnyFailed()) return {0, interrupted_by_};
  if (const std::optional<Roster::Verdict> verdict = roster_.Blame()) {
    output_.Say(Message("{}\n", verdict->text));
    return {verdict->status, interrupted_by_};
  }
  if (interrupted_by_ == 0) {
    const std::string& first = roster_.first_to_end();
    output_.Say(
        Message("the job {}: {}{}\n", roster_.AllStarted() ? "has failed" : "could not start",
                starter_->DescribeEnd(), first.empty() ? "" : ". The first to exit was " + first));
  }
  return {std::max(ShellStatus(*status), EXIT_FAILURE), interrupted_by_};
}

void Attempt::Enter(Stage stage) {
  stage_ = stage;
  stage_began_ = RunningTime();
}

void Attempt::Stop(int order) {
  roster_.StopBlaming();
  if (!roster_.AllStarted()) return End();  // The order would not reach them all.
  starter_->Order(order);
  Enter(Stage::kStopping);
}

void Attempt::End() {
  if (stage_ == Stage::kEnding) return;  // A second signal would make mpirun skip its clean-up.
  starter_->End();
  Enter(Stage::kEnding);
}

void Attempt::Advance() {
  if (starter_->AnyFailed()) End();  // A keeper has been killed.
  const Seconds waited = RunningTime() - stage_began_;
  if (roster_.AllStarted() && roster_.SpansHosts()) starter_->StartPulse();
  if (stage_ == Stage::kRunning) {
    if (roster_.AnyFailed()) Enter(Stage::kFailing);
  } else if (stage_ == Stage::kEnding) {
    if (waited > kEndingGets) starter_->Kill();
  } else if (roster_.NoneToWaitFor() || (stage_ == Stage::kStopping && waited > grace_)) {
    End();
  } else if (stage_ == Stage::kFailing) {
    const Seconds end = roster_.EndOfGrace(grace_);  // It is 0 if no rank is owed any.
    if (waited <= kOthersGet || RunningTime() <= end) return;
    if (end > Seconds(0))
      output_.Say(Message("the grace is over, so the remaining ranks get SIGTERM\n"));
    Stop(kTerminateOrder);
  }
}

void Attempt::Handle(int signal) {
  if (signal == SIGCHLD) return;
  if (signal == SIGUSR1 || signal == SIGUSR2) {
    if (roster_.AllStarted()) starter_->Order(signal);
    return;
  }
  const bool repeated = interrupted_by_ != 0;
  if (repeated && signal == SIGPIPE)
    return;  // Ctrl-C has ended a `tee` too; the ranks keep their time.
  if (!repeated) interrupted_by_ = signal;
  if (stage_ < Stage::kStopping) {
    Stop(signal == SIGINT ? kInterruptOrder : kTerminateOrder);
  } else if (!repeated || RunningTime() - stage_began_ > kSameSignalWithin) {
    End();
  }
}

// Returns whether there was any.
bool Attempt::ReadReports() {
  const std::string bytes = reports_.ReadAvailable();
  const ReportReader::Batch batch = reader_.Read(bytes);
  for (const Report& report : batch.reports) {
    roster_.Record(report);
    if (report.kind == Report::Kind::kOutput) output_.Add(report.rank, STDOUT_FILENO, report.text);
    if (report.kind == Report::Kind::kErrors) output_.Add(report.rank, STDERR_FILENO, report.text);
  }
  output_.Flush();
  // From then on, mpirun only describes what was done to it.
  if (stage_ < Stage::kStopping && !batch.other_text.empty()) output_.Say(batch.other_text);
  return !bytes.empty();
}

void Attempt::PassOnTyping() {
  // A read from the background would stop this process.
  if (typing_.get() < 0 || tcgetpgrp(STDIN_FILENO) != getpgrp() || !HasInput(STDIN_FILENO)) return;
  char line[PIPE_BUF];
  const ssize_t count = read(STDIN_FILENO, line, sizeof(line));
  if (count <= 0 || write(typing_.get(), line, count) != count) typing_.Close();
}

}  // namespace rankwise::launch
