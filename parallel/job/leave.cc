// The steps by which a rank leaves its job. docs/architecture.md lists them in order.

#include <algorithm>

#include "context/launcher_notes.h"
#include "context/log.h"
#include "parallel/job/deadline.h"
#include "parallel/job/job_state.h"
#include "parallel/job/last_meeting.h"
#include "parallel/order/callbacks.h"
#include "runtime/running_time.h"

namespace rankwise::internal {
namespace {

Failure CutShort(const Health& health, const std::string& how) {
  return {Failure::Type::kPeer, health.DescribeSelf(how + ", with calls unfinished"),
          /*printed=*/true};
}

}  // namespace

void JobState::Leave(const std::optional<std::string>& trouble) {
  // Callbacks may still make calls.
  const bool patient = trouble || left_ || AwaitCallbacks(/*troubled=*/false);
  const std::lock_guard lock(leaving_mutex_);
  if (!BeginLeaving(trouble.has_value())) return;
  const Groups groups = RefuseNewCalls(trouble.value_or("has finished"));
  if (trouble) CutCallsShort(groups, *trouble);
  for (const std::shared_ptr<GroupState>& group : groups) group->Drain();
  if (patient) AwaitCallbacks(trouble.has_value());
  if (!trouble) health().record().LogUntold(Seconds(0));
  DepartAndMeet(trouble);

  const bool failed = health().record().cause().has_value();
  if (gpu_) gpu_->Stop(failed);
  if (startup_.fabric->arena) startup_.fabric->arena->StopReuse();
  for (const std::shared_ptr<GroupState>& group : groups) group->Close(std::nullopt);
  monitor_.reset();
  health().Close();
  if (!failed) Disconnect();
}

// The process is about to end, so no buffer is freed and no call needs to stop. This takes no lock
// that is ever held while something is thrown.
void JobState::LeaveWithoutUnwinding(const std::string& trouble) {
  leaving_mutex_.lock();  // For good, or another thread could destroy the job meanwhile.
  if (!BeginLeaving(/*troubled=*/true)) return;
  for (const std::shared_ptr<GroupStatus>& group : health().LiveGroups()) group->Close();
  health().record().Add({Failure::Type::kOther, health().DescribeSelf(trouble), /*printed=*/true},
                        Incident::Scope::kJob);
  DepartAndMeet(trouble);
  health().ledger().set_phase(Phase::kEnded);
}

// Returns whether this is the first time.
bool JobState::BeginLeaving(bool troubled) {
  if (left_.exchange(true)) return false;
  if (troubled) TellLauncher(Note::kFailed);
  TellLauncher(Note::kLeft);
  return true;
}

JobState::Groups JobState::RefuseNewCalls(const std::string& how) {
  // A group that another thread is making may never come about, so that fails.
  for (Backoff backoff(Backoff::Style::kSleep); !making_mutex_.try_lock(); backoff.Pause()) {
    const std::shared_ptr<GroupStatus> creations = health().Find(GroupStatus::kCreationId);
    if (creations->CpuWait()) health().Fail(*creations, CutShort(health(), how));
  }
  const Lock making(making_mutex_, std::adopt_lock);
  for (const std::shared_ptr<GroupStatus>& group : health().LiveGroups()) group->Close();
  const Lock lock(groups_mutex_);
  return unfreed_;
}

// The buffers of unfinished calls may be gone already, or about to go.
void JobState::CutCallsShort(const Groups& groups, const std::string& trouble) {
  // Calls that the peers have made too get a moment to finish.
  const Seconds deadline = RunningTime() + Seconds(0.15);
  PollUntil(health(), nullptr, kNoDemand, [&] {
    return std::ranges::all_of(groups, &GroupState::IsIdle) || RunningTime() > deadline;
  });
  const Failure failure = CutShort(health(), trouble);
  for (const std::shared_ptr<GroupState>& group : groups) group->FailIfBusy(failure);
}

// A callback may use whatever the job's scope holds. After trouble it gets the grace, and no more.
// Returns whether all have returned.
bool JobState::AwaitCallbacks(bool troubled) {
  const Context context = GetContext();
  const Seconds start = RunningTime();
  bool warned = false;
  for (Backoff backoff(Backoff::Style::kSleep); !callbacks::AllHaveReturned(); backoff.Pause()) {
    const Seconds waited = RunningTime() - start;
    if ((troubled && waited > context.grace) || health().CheckForInterrupt()) return false;
    if (waited > context.warn_after && !std::exchange(warned, true)) {
      Log(Message("{} waiting for {:.1f} s at the end of the job for a callback of Work::OnEnd",
                  health().Locate(health().rank()), waited.count()));
    }
  }
  return true;
}

void JobState::DepartAndMeet(const std::optional<std::string>& trouble) {
  const bool failed = health().record().cause().has_value();
  if (outputs_) outputs_->Close(/*failed=*/trouble || failed);
  health().Depart(trouble.value_or(failed ? "has left after an error" : "has finished"),
                  trouble.has_value());

  const std::shared_ptr<Transport>& transport = startup_.fabric->transport;
  const bool alone = devices().size() == 1;
  const bool all_came = alone || MeetAtTheEnd(health(), *transport);
  if (const std::optional<Failure> cause = health().record().cause()) {
    ExitPolicy::NoteFailedJob(*cause,
                              alone ? nullptr : PlanMeetingAtExit(health(), transport, all_came));
  }
}

void JobState::Disconnect() {
  std::optional<Deadline> deadline;
  if (devices().size() > 1) {
    deadline.emplace(GetContext().timeout, [&] {
      std::string text = fmt::format("{} is waiting for NCCL and the transport to shut down",
                                     health().Locate(health().rank()));
      for (const auto& [rank, ledger] : health().neighbours()) {
        if (ledger->process_state() == ProcessState::kStopped)
          text += fmt::format("\n  rank {} is frozen", rank);
      }
      return text;
    });
  }
  if (outputs_) outputs_->Gather();
  if (gpu_) gpu_->AwaitDestroyed();
  try {
    internal::Disconnect({startup_.fabric->transport, startup_.fabric->mpi});
  } catch (const Error& error) {
    Log(error.what());
  }
}

}  // namespace rankwise::internal
