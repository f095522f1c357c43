#include "rankwise/parallel/job.h"

#include "context/log.h"
#include "parallel/job/job_state.h"

namespace rankwise {

using internal::JobState;

Job::Job(const JobOptions& options) : Job(std::make_unique<JobState>(options)) {}

Job::Job(std::unique_ptr<JobState> state) : state_(std::move(state)) {}

Job::Job(Job&&) noexcept = default;

Job::~Job() {
  // In a forked child, the threads and the peers are the parent's.
  if (internal::in_forked_child) static_cast<void>(state_.release());  // NOLINT(bugprone-*)
}

JobState& Job::state() const {
  if (!state_) internal::Throw<RuntimeError>("this Job has been moved from");
  return *state_;
}

Location Job::location() const { return state().location(); }

Communicator Job::world() const { return state().world(); }

const DeviceManager& Job::devices() const { return state().devices(); }

DeviceManager& Job::devices() { return state().devices(); }

const GroupManager& Job::groups() const { return state().groups(); }

Communicator Job::NewGroup(const std::string& name, const std::vector<int>& ranks,
                           const GroupOptions& options, CallSite site) {
  return state().NewGroup(name, ranks, options, site);
}

std::optional<Communicator> Job::Split(const Communicator& parent, const std::string& name,
                                       int color, int key, const GroupOptions& options,
                                       CallSite site) {
  const internal::Division division =
      state().Divide(parent, {.name = name, .color = color, .key = key}, options, site);
  if (color < 0) return std::nullopt;
  return state().NewGroup(name, division.ranks, options, site, &division);
}

Mesh Job::NewMesh(const std::vector<MeshAxis>& axes, const GroupOptions& options, CallSite site) {
  MeshPlan plan(axes, size());
  std::vector<Communicator> groups;
  for (const MeshAxis& axis : plan.axes()) {
    const std::string name = fmt::format("mesh({}).{}", plan.ToString(), axis.name);
    const std::vector<int> ranks = plan.RanksAlong(axis.name, rank());
    // Only NCCL gains by having the whole world take part.
    internal::Division division;
    if (ranks.size() > 1 && JobState::CanSplitGpuGroup(world(), options)) {
      division = state().Divide(world(), {.name = name, .color = ranks.front(), .key = rank()},
                                options, site);
    }
    groups.push_back(state().NewGroup(name, ranks, options, site, &division));
  }
  return {std::move(plan), std::move(groups)};
}

void Job::DestroyGroup(const Communicator& group, CallSite site) {
  state().DestroyGroup(group, site);
}

void Job::AbortGroup(const Communicator& group, CallSite site) { state().AbortGroup(group, site); }

void Job::Close() {
  if (!internal::in_forked_child) state().Leave(std::nullopt);
}

void Job::Abandon(const std::string& reason) {
  internal::RefuseForkedChild();
  state().Leave(fmt::format("has given up ({})", reason));
}

bindings::LaunchedPlace bindings::FindLaunchedPlace() {
  const std::optional<internal::Launcher> launcher = internal::FindLauncher();
  if (!launcher) return {};
  const bool is_own = launcher->name == internal::Launcher::kRankwiseRun ||
                      launcher->name == internal::Launcher::kMpirun;
  return {launcher->rank, launcher->size, is_own || internal::MeetsThroughMpi(launcher)};
}

void SetInterruptCheck(InterruptCheck check) { internal::Health::interrupt_check = check; }

}  // namespace rankwise
