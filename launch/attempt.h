#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launch/posix.h"
#include "launch/protocol.h"
#include "launch/rank_output.h"
#include "launch/roster.h"
#include "launch/starter.h"
#include "rankwise/context/option_value.h"

namespace rankwise::launch {

// One run of the ranks, from its start to its end.
class Attempt {
 public:
  struct Outcome {
    int status = 0;
    int interrupted_by = 0;  // A signal to this process.
  };

  // Queues the signals that an attempt handles.
  static SignalQueue QueueSignals();

  // `grace` is the time from a failure until the ranks get a signal, and from that until they are
  // killed.
  Attempt(const Layout& layout, const Plan& plan, Seconds grace, SignalQueue& signals,
          RankOutput& output);

  // Says why, if the job fails.
  Outcome Finish();

 private:
  enum class Stage : uint8_t {
    kRunning,
    kFailing,   // A rank has failed, and the others get their grace to notice and save.
    kStopping,  // The ranks have been signalled.
    kEnding,    // They are being killed.
  };

  void Enter(Stage stage);
  void Stop(int order);
  void End();
  void Advance();
  void Handle(int signal);
  bool ReadReports();
  void PassOnTyping();

  const Seconds grace_;
  SignalQueue& signals_;
  RankOutput& output_;
  Roster roster_;
  ReportReader reader_;
  Descriptor reports_;
  Descriptor typing_;
  std::optional<Starter> starter_;
  Stage stage_ = Stage::kRunning;
  Seconds stage_began_{};
  int interrupted_by_ = 0;
};

}  // namespace rankwise::launch
