#include "parallel/job/job_state.h"

#include <algorithm>

#include "context/launcher_notes.h"
#include "context/log.h"
#include "context/option_checks.h"

namespace rankwise::internal {
namespace {

constexpr size_t kMaxNameBytes = 1024;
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
  return std::ranges::max(fabric.first_neighbour) == 0 || fabric.transport->works_on_any_thread();
}

}  // namespace

JobState::OnlyJob::OnlyJob() {
  RefuseForkedChild();
  if (job_exists.exchange(true)) Throw<RuntimeError>("this process already has a Job");
}

JobState::OnlyJob::~OnlyJob() { job_exists = false; }

JobState::JobState(const JobOptions& options, const Connector& connect)
    : startup_(StartUp(connect)) {
  TellLauncher(Note::kJoined);
  try {
    Start(options);
  } catch (const std::exception& error) {
    // Unless a peer has failed first, the others learn the reason from this rank alone.
    const std::string_view what = WithoutPrefix(error.what());
    Leave(fmt::format("could not start ({})", what.substr(0, what.find('\n'))));
    throw;
  }
}

void JobState::Start(const JobOptions& options) {
  for (const char* option :
       {"device_id", "device_target", "end_process", "shared_memory", "single_card"}) {
    pins_.push_back(std::make_unique<OptionPin>(option, "a Job is running; set it before the Job"));
  }
  ExitPolicy::Attach(
      {.who = health().Locate(health().rank()),
       .cause = [this] { return health().record().cause(); },
       .leave = [this](const std::optional<std::string>& trouble) { Leave(trouble); },
       .leave_without_unwinding =
           [this](const std::string& trouble) { LeaveWithoutUnwinding(trouble); }});
  outputs_.emplace(devices(), startup_.fabric->transport.get());
  maker_.emplace(health(), startup_.fabric);
  if (devices().size() > 1) monitor_.emplace(health()).Start();
  if (location() == Location::kGpu)
    gpu_ = GpuBackend::Create(startup_.health, HelpersCanCommunicate(*startup_.fabric));
  world_ = NewGroup("world", health().everyone(), {.host_only = options.host_only},
                    CallSite("start-up", 0));
  outputs_->Open();
}

JobState::~JobState() {
  const bool unwinding = std::uncaught_exceptions() > exceptions_at_start_;
  Leave(unwinding ? std::optional<std::string>("is unwinding an exception") : std::nullopt);
}

Communicator JobState::NewGroup(const std::string& name, const std::vector<int>& ranks,
                                const GroupOptions& options, CallSite site) {
  RefuseForkedChild();
  const Group members = CheckedMembers(name, ranks, devices());
  Seconds timeout = options.timeout ? *options.timeout : GetContext().timeout;
  CheckDuration("timeout", timeout);

  const Creation wanted = {name, ranks, options.host_only || options.overlap_transfers,
                           options.overlap_transfers};

  const Lock making(making_mutex_);
  if (left_) Throw<RuntimeError>("the job has ended");
  Lock lock(groups_mutex_);
  Group* entry = nullptr;
  if (groups_.FindGroup(name, &entry) == Status::SUCCESS) {
    const Communicator group = entry->communicator();
    lock.unlock();
    const Creation known = {name, group.group().ranks(), group.state().host_only(),
                            group.state().status().overlaps()};
    if (known != wanted) {
      Throw<ValueError>("{}: that name is taken by {}", Describe(wanted), Describe(known));
    }
    if (options.timeout) group.set_timeout(timeout);
    return group;
  }
  lock.unlock();

  const std::shared_ptr<GroupState> state = maker_->Make(members, wanted, timeout, gpu_, site);
  outputs_->NoteGroup(members);
  lock.lock();
  Group copy;
  groups_.CreateGroup(name, members.GetDevicesList(), &copy);
  groups_.FindGroup(name, &entry);
  entry->state_ = state;
  unfreed_.insert(state);
  return Communicator(state);
}

void JobState::DestroyGroup(const Communicator& group, CallSite site) {
  const std::shared_ptr<GroupState> state = group.state().shared_from_this();
  state->RequireOpen();
  if (group == world_) Throw<ValueError>("the world lasts as long as its Job");
  Lock lock(groups_mutex_);
  Group* entry = nullptr;
  if (groups_.FindGroup(group.name(), &entry) != Status::SUCCESS || entry->state_ != state) {
    lock.unlock();
    Throw<RuntimeError>("group \"{}\" is being destroyed already", group.name());
  }
  groups_.DestroyGroup(group.name());
  lock.unlock();
  state->Close(site);
  lock.lock();
  unfreed_.erase(state);
  lock.unlock();

  const GroupStatus& status = state->status();
  if (!status.failed()) return;
  // An error that the program has not seen would otherwise vanish with the group.
  if (status.incident().cut_short && !status.incident().thrown) status.ThrowFailure();
  health().record().Clear(status.incident());
}

}  // namespace rankwise::internal
