#include "parallel/job/job_state.h"

#include <algorithm>
#include <ranges>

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

CtaLimits CheckedCtas(const GpuOptions& options) {
  for (const auto& [name, limit] :
       {std::pair("min_ctas", options.min_ctas), {"max_ctas", options.max_ctas}}) {
    if (limit && (*limit < 1 || *limit > CtaLimits::kMost))
      Throw<ValueError>("{} must be from 1 to {}, not {}", name, CtaLimits::kMost, *limit);
  }
  if (options.min_ctas > options.max_ctas.value_or(CtaLimits::kMost))
    Throw<ValueError>("min_ctas is {}, above max_ctas of {}", *options.min_ctas, *options.max_ctas);
  return {options.min_ctas.value_or(0), options.max_ctas.value_or(0)};
}

}  // namespace

JobState::OnlyJob::OnlyJob() {
  RefuseForkedChild();
  if (job_exists.exchange(true)) Throw<RuntimeError>("this process already has a Job");
}

JobState::OnlyJob::~OnlyJob() { job_exists = false; }

JobState::JobState(const JobOptions& options, const Connector& connect)
    : startup_(StartUp(options, connect)) {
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
  for (const char* option : {"device_id", "device_target", "end_process", "hold_streams",
                             "network_interface", "shared_memory", "single_card", "transport"}) {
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
  if (location() == Location::kGpu) gpu_ = GpuBackend::Create(startup_.health);
  world_ =
      NewGroup("world", health().everyone(),
               {.host_only = options.host_only, .timeout = options.timeout, .gpu = options.gpu},
               CallSite("start-up", 0));
  outputs_->Open();
}

JobState::~JobState() {
  const bool unwinding = std::uncaught_exceptions() > exceptions_at_start_;
  Leave(unwinding ? std::optional<std::string>("is unwinding an exception") : std::nullopt);
}

Communicator JobState::NewGroup(const std::string& name, const std::vector<int>& ranks,
                                const GroupOptions& options, CallSite site,
                                const Division* division) {
  RefuseForkedChild();
  const Group members = CheckedMembers(name, ranks, devices());
  Seconds timeout = options.timeout ? *options.timeout : GetContext().timeout;
  CheckDuration("timeout", timeout);

  const Creation wanted = {name, ranks, options.host_only, options.overlap_transfers,
                           CheckedCtas(options.gpu)};

  const Lock making(making_mutex_);
  if (left_) Throw<RuntimeError>("the job has ended");
  Lock lock(groups_mutex_);
  Group* entry = nullptr;
  if (groups_.FindGroup(name, &entry) == Status::SUCCESS) {
    const Communicator group = entry->communicator();
    const Creation known = creations_.at(name);
    lock.unlock();
    if (known != wanted) {
      Throw<ValueError>("{}: that name is taken by {}", Describe(wanted), Describe(known));
    }
    if (options.timeout) group.set_timeout(timeout);
    return group;
  }
  lock.unlock();

  const std::shared_ptr<GroupState> state =
      maker_->Make({members, wanted, timeout, options.gpu.high_priority, site,
                    division != nullptr && division->ranks == ranks ? division->comm : nullptr},
                   gpu_);
  outputs_->NoteGroup(members);
  lock.lock();
  Group copy;
  groups_.CreateGroup(name, members.GetDevicesList(), &copy);
  groups_.FindGroup(name, &entry);
  entry->state_ = state;
  unfreed_.insert(state);
  creations_[name] = wanted;
  return Communicator(state);
}

bool JobState::HasGroup(const std::string& name) {
  const Lock lock(groups_mutex_);
  return creations_.contains(name);
}

bool JobState::CanSplitGpuGroup(const Communicator& parent, const GroupOptions& options) {
  return parent.state().ordered_gpu_lane() != nullptr && !options.host_only &&
         !options.overlap_transfers;
}

Division JobState::Divide(const Communicator& parent, const Choice& choice,
                          const GroupOptions& options, CallSite site) {
  const GpuSettings settings = {choice.name, CheckedCtas(options.gpu), options.gpu.high_priority};
  const bool needs_comm = CanSplitGpuGroup(parent, options) && !HasGroup(choice.name);
  if (parent.state().status().overlaps())
    Throw<ValueError>("group \"{}\" overlaps transfers, and cannot be split", parent.name());
  const std::vector<int> choices = parent.state().AllGatherUnseen(
      std::array{choice.color, choice.key, needs_comm ? 1 : 0}, site);

  std::map<int, std::vector<int>> members_by_color;
  for (int member = 0; member < parent.size(); ++member) {
    if (choices[3 * member] >= 0) members_by_color[choices[3 * member]].push_back(member);
  }
  const auto get_comm = [&](const std::vector<int>& members) {
    return members.size() > 1 &&
           std::ranges::all_of(members, [&](int member) { return choices[3 * member + 2] != 0; });
  };
  Division division;
  if (choice.color >= 0) division.ranks = members_by_color[choice.color];
  if (std::ranges::any_of(std::views::values(members_by_color), get_comm)) {
    division.comm = parent.state().ordered_gpu_lane()->Split(
        get_comm(division.ranks) ? choice.color : -1, choice.key, settings, site);
  }
  std::ranges::stable_sort(division.ranks, {}, [&](int member) { return choices[3 * member + 1]; });
  for (int& member : division.ranks) member = parent.group().ToWorldRank(member);
  return division;
}

// Frees the group's name. Only one thread gets past this for each group.
std::shared_ptr<GroupState> JobState::Unlist(const Communicator& group) {
  std::shared_ptr<GroupState> state = group.state().shared_from_this();
  state->RequireOpen();
  if (group == world_) Throw<ValueError>("the world lasts as long as its Job");
  Lock lock(groups_mutex_);
  Group* entry = nullptr;
  if (groups_.FindGroup(group.name(), &entry) != Status::SUCCESS || entry->state_ != state) {
    lock.unlock();
    Throw<RuntimeError>("group \"{}\" is being destroyed already", group.name());
  }
  groups_.DestroyGroup(group.name());
  creations_.erase(group.name());
  return state;
}

void JobState::Free(const std::shared_ptr<GroupState>& state, CallSite site) {
  state->Close(site);
  const Lock lock(groups_mutex_);
  unfreed_.erase(state);
}

void JobState::AbortGroup(const Communicator& group, CallSite site) {
  const std::shared_ptr<GroupState> state = Unlist(group);
  GroupStatus& status = state->status();
  const std::string text =
      Message("{} has aborted group \"{}\" at {}", health().Locate(health().rank()), group.name(),
              DescribeSite(CallRecord({}, site)));
  health().Fail(status, {Failure::Type::kOther, text, /*printed=*/true}, group.group().ranks());
  Free(state, site);
  health().record().Clear(status.incident());
}

void JobState::DestroyGroup(const Communicator& group, CallSite site) {
  const std::shared_ptr<GroupState> state = Unlist(group);
  Free(state, site);
  const GroupStatus& status = state->status();
  if (!status.failed()) return;
  health().record().Clear(status.incident());
  // An error that the program has not seen would otherwise vanish with the group.
  if (status.incident().cut_short && !status.incident().thrown) status.ThrowFailure();
}

}  // namespace rankwise::internal
