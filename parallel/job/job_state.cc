#include "parallel/job/job_state.h"

#include <algorithm>
#include <numeric>

#include "context/launcher_notes.h"
#include "context/log.h"
#include "context/option_checks.h"
#include "parallel/job/deadline.h"

namespace rankwise::internal {
namespace {

using std::chrono_literals::operator""ms;

constexpr size_t kMaxNameBytes = 1024;
// How long a failing rank stays to answer probes, so that its peers' errors can name their calls.
constexpr auto kFailingRankStays = 1200ms;
constexpr auto kLastMessagesTake = 150ms;

std::atomic<bool> job_exists = false;

Group CheckedMembers(const std::string& name, const std::vector<int>& ranks,
                     const DeviceManager& devices) {
  if (name.empty() || name.size() > kMaxNameBytes) {
    Throw<ValueError>("a group's name needs 1 to {} bytes, not {}", kMaxNameBytes, name.size());
  }
  const auto call = [&] { return Describe(Creation{name, ranks}); };
  for (const int rank : ranks) {
    if (rank >= 0 && rank < devices.size()) continue;
    Throw<ValueError>("{}: a job of {} has no rank {}", call(), devices.size(), rank);
  }
  Group members;
  if (members.Init(name, std::vector<Device>(ranks.begin(), ranks.end())) != Status::SUCCESS) {
    Throw<ValueError>("{}: the list {}", call(), ranks.empty() ? "is empty" : "repeats a rank");
  }
  if (!members.IsInThisGroup(devices.rank())) {
    Throw<ValueError>("{} is for members only, and rank {} is not one", call(), devices.rank());
  }
  return members;
}

bool HelpersCanCommunicate(const CpuFabric& fabric) {
  return std::ranges::max(fabric.island) == 0 || fabric.session->any_thread();
}

}  // namespace

JobState::OnlyJob::OnlyJob() {
  RefuseForkedChild();
  if (job_exists.exchange(true)) Throw<RuntimeError>("this process already has a Job");
}

JobState::OnlyJob::~OnlyJob() { job_exists = false; }

JobState::JobState(std::optional<MPI_Comm> adopted, const JobOptions& options)
    : startup_(StartUp(adopted)),
      channel_(devices().size() > 1
                   ? std::make_unique<mpi::ControlChannel>(*startup_.fabric.session)
                   : nullptr),
      health_(devices(), *startup_.ledger, std::move(startup_.neighbours), channel_.get(),
              startup_.fabric.crowded ? Backoff::Style::kYield : Backoff::Style::kSpin),
      gpu_(location() == Location::kGpu
               ? GpuBackend::Create(health_, HelpersCanCommunicate(startup_.fabric))
               : nullptr),
      maker_(health_, startup_.fabric, gpu_) {
  for (const char* option : {"device_id", "device_target", "shared_memory", "single_card"}) {
    pins_.push_back(std::make_unique<OptionPin>(option, "a Job is running; set it before the Job"));
  }
  hooks_.emplace(health_.Locate(health_.rank()),
                 [this](const std::optional<std::string>& trouble) { Leave(trouble); });
  TellLauncher(Note::kJoined);
  if (channel_) monitor_.emplace(health_);
  std::vector<int> everyone(devices().size());
  std::iota(everyone.begin(), everyone.end(), 0);
  try {
    world_ = NewGroup("world", everyone, {.host_only = options.host_only}, CallSite("start-up", 0));
    outputs_.Open();
  } catch (const std::exception&) {
    Leave("could not start");
    throw;
  }
}

JobState::~JobState() {
  const bool unwinding = std::uncaught_exceptions() > exceptions_at_start_;
  Leave(unwinding ? std::optional<std::string>("is unwinding an exception") : std::nullopt);
}

Communicator JobState::NewGroup(const std::string& name, const std::vector<int>& ranks,
                                const GroupOptions& options, CallSite site) try {
  RefuseForkedChild();
  const Group members = CheckedMembers(name, ranks, devices());
  Seconds timeout = options.timeout ? *options.timeout : GetContext().timeout;
  CheckDuration("timeout", timeout);

  const Creation wanted = {name, ranks, options.host_only || options.overlap_transfers,
                           options.overlap_transfers};

  const std::lock_guard making(making_mutex_);
  if (left_) Throw<RuntimeError>("the job has ended");
  std::unique_lock lock(groups_mutex_);
  Group* entry = nullptr;
  if (groups_.FindGroup(name, &entry) == Status::SUCCESS) {
    const Creation known = {name, entry->ranks(), entry->state_->host_only(),
                            entry->state_->watch().overlaps()};
    if (known != wanted) {
      Throw<ValueError>("{}: that name is taken by {}", Describe(wanted), Describe(known));
    }
    if (options.timeout) entry->state_->watch().set_timeout(timeout);
    return entry->communicator();
  }
  lock.unlock();
  std::shared_ptr<GroupState> state = maker_.Make(members, wanted, timeout, site);
  lock.lock();
  Group copy;
  groups_.CreateGroup(name, members.GetDevicesList(), &copy);
  groups_.FindGroup(name, &entry);
  entry->state_ = std::move(state);
  outputs_.NoteGroup(members);
  return entry->communicator();
} catch (...) {
  throw;  // With the locks released: see OnTerminate().
}

void JobState::DestroyGroup(const Communicator& group, CallSite site) try {
  GroupState& state = group.state();
  state.RequireOpen();
  std::unique_lock lock(groups_mutex_);
  if (group == world_) Throw<ValueError>("the world lasts as long as its Job");
  Group* entry = nullptr;
  if (groups_.FindGroup(group.name(), &entry) != Status::SUCCESS || entry->state_.get() != &state) {
    Throw<RuntimeError>("group \"{}\" is being destroyed already", group.name());
  }
  groups_.DestroyGroup(group.name());
  lock.unlock();
  state.Close(site);
  health_.Retire(state.watch());
  // An error that the program has not seen would otherwise vanish with the group.
  const GroupStatus& watch = state.watch();
  if (watch.interrupted() && health_.IsUndelivered(watch)) health_.Deliver(watch);
} catch (...) {
  throw;  // With the locks released: see OnTerminate().
}

std::vector<std::shared_ptr<GroupState>> JobState::OpenGroups() {
  const std::lock_guard lock(groups_mutex_);
  std::vector<std::shared_ptr<GroupState>> open;
  for (const std::string& name : groups_.names()) {
    Group* entry = nullptr;
    groups_.FindGroup(name, &entry);
    open.push_back(entry->state_);
  }
  return open;
}

void JobState::Leave(const std::optional<std::string>& trouble) {
  const std::lock_guard lock(leaving_mutex_);
  if (left_.exchange(true)) return;
  if (trouble) TellLauncher(Note::kFailed);
  TellLauncher(Note::kLeft);
  // Another thread may be making a group.
  if (const auto creations = health_.Find(GroupStatus::kCreationId); creations->HostWait()) {
    health_.Fail(*creations, CutShort(trouble.value_or("has finished")));
  }
  const std::lock_guard making(making_mutex_);
  const std::vector<std::shared_ptr<GroupState>> groups = OpenGroups();
  for (const std::shared_ptr<GroupState>& group : groups) group->RefuseNewCalls();
  if (trouble) StopOwnCalls(*trouble);
  for (const std::shared_ptr<GroupState>& group : groups) group->Settle();

  const std::optional<Failure> failure = health_.first_failure();
  if (failure && !trouble && health_.last_delivery() == Clock::time_point()) Log(failure->text);
  health_.NoteDelivery();  // From here on, ending the process is up to this function.
  outputs_.Close(/*failed=*/trouble || failure);
  health_.Depart(trouble || failure ? Phase::kFailing : Phase::kFinished,
                 trouble.value_or(failure ? "has left after an error" : "has finished"));
  MeetAtTheEnd(trouble.has_value());
  const bool failed = health_.first_failure().has_value();
  if (gpu_) gpu_->Stop(failed);
  for (const std::shared_ptr<GroupState>& group : groups) group->Close(std::nullopt);
  ReleaseResources(failed);
}

Failure JobState::CutShort(const std::string& trouble) const {
  return {Failure::Type::kPeer,
          Message("{} {}, with calls unfinished\n  rank {}: {}", health_.Locate(health_.rank()),
                  trouble, health_.rank(), DescribeActivity(health_.ledger())),
          /*printed=*/true};
}

// The buffers of unfinished calls may be gone already, or about to go.
void JobState::StopOwnCalls(const std::string& trouble) {
  // Calls that the peers have made too get a moment to finish.
  const Clock::time_point deadline = Clock::now() + kLastMessagesTake;
  for (const std::shared_ptr<GroupState>& group : OpenGroups()) {
    group->ConcludeInBackground();
    AwaitEarlierCalls(health_, nullptr, [&] { return group->IsIdle() || Clock::now() > deadline; });
    if (!group->IsIdle()) health_.Fail(group->watch(), CutShort(trouble));
  }
}

// A rank that is well waits for the others without limit. Unless all come, and none has failed,
// this records a failure: so either all ranks finalize MPI or none does.
void JobState::MeetAtTheEnd(bool troubled) {
  if (!channel_) return;
  const bool failed = health_.first_failure().has_value();
  const mpi::Session& session = *startup_.fabric.session;
  const auto pump_until = [&](const auto& done) {
    for (Backoff backoff(Backoff::Style::kSleep); !done(); backoff.Pause()) {
      health_.CheckForInterrupt();
      channel_->PumpForMonitor();
    }
  };
  std::optional<int> first_failed;
  if (session.ThisThreadMayCall() && mpi::Session::IsRunning()) {
    std::optional<Clock::time_point> deadline;
    const auto all_here = session.EnterBarrier(failed ? health_.rank() : session.size());
    pump_until([&] {
      if (!deadline && (troubled || health_.first_failure()))
        deadline = Clock::now() + kFailingRankStays;
      return (first_failed = all_here()) || health_.heard_of_loss() ||
             (deadline && Clock::now() > deadline);
    });
  }
  if (first_failed && *first_failed < session.size()) {
    health_.Record({Failure::Type::kPeer, Message("{} has failed", health_.Locate(*first_failed))});
  }
  if (first_failed || health_.heard_of_loss()) return;
  const int rank = health_.rank();
  const Loss loss = {rank,
                     {Failure::Type::kPeer,
                      Message("{} {}\n  rank {}: {}", health_.Locate(rank), *health_.departure(),
                              rank, DescribeActivity(health_.ledger())),
                      /*printed=*/true}};
  health_.TellEveryone(loss);
  health_.Accept(loss);
  const Clock::time_point sent = Clock::now() + kLastMessagesTake;
  pump_until([&] { return Clock::now() > sent; });
}

void JobState::ReleaseResources(bool failed) {
  startup_.ledger->set_phase(Phase::kEnded);
  monitor_.reset();
  if (channel_) channel_->Close();
  if (failed) {
    // Open MPI 5 aborts a rank that is still polling when a peer on another host closes its socket.
    if (devices().host_count() > 1) std::this_thread::sleep_for(2 * kLastMessagesTake);
    return;
  }
  const Context context = GetContext();
  std::optional<Deadline> watchdog;
  if (channel_) {
    watchdog.emplace(context.warn_after, context.timeout, [&] {
      std::string text = fmt::format("{} is waiting for NCCL and MPI to shut down",
                                     health_.Locate(health_.rank()));
      for (const auto& [rank, ledger] : health_.neighbours()) {
        if (ledger->process_state() == ProcessState::kStopped)
          text += fmt::format("\n  rank {} is frozen", rank);
      }
      return text;
    });
  }
  outputs_.Gather();
  if (gpu_) gpu_->AwaitDepartures();
  if (startup_.fabric.session) startup_.fabric.session->End();
}

}  // namespace rankwise::internal
