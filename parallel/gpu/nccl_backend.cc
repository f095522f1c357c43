#include "parallel/gpu/nccl_backend.h"

#include "parallel/gpu/pair_lanes.h"
#include "rankwise/context/context.h"
#include "runtime/cpu/cores.h"
#include "runtime/running_time.h"

namespace rankwise::internal {

std::shared_ptr<GpuBackend> GpuBackend::Create(std::shared_ptr<Health> health) {
  gpu::Bind();
  auto backend = std::make_shared<NcclBackend>(std::move(health));
  gpu::SetStreamVerifier(backend);
  return backend;
}

NcclBackend::NcclBackend(std::shared_ptr<Health> health)
    : health_(std::move(health)),
      checker_(HasCoreToSpare() ? CallTracker::Checker::kPolling : CallTracker::Checker::kNapping),
      holds_streams_(GetContext().hold_streams),
      failure_(*health_, [this] { return GroupsInFlight(); }),
      order_(FindLaunchOrder()),
      memory_(std::make_shared<NcclMemory>([this] { return IsQuiet(); })),
      poller_(std::make_unique<HelperThread>("rankwise-gpu",
                                             [this](HelperThread& thread) { Poll(thread); })) {
  health_->set_gpu_order_note(NoteOn(order_.launch_order()));
}

GpuBackend::GroupId NcclBackend::NewGroupId() {
  gpu::Bind();
  ncclUniqueId id;
  CheckNccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
  return std::bit_cast<GroupId>(id);
}

std::shared_ptr<NcclComm> NcclBackend::Connect(const GroupId& id, int rank, int size,
                                               const GpuSettings& settings) {
  gpu::Bind();
  auto comm = std::make_shared<NcclComm>(std::bit_cast<ncclUniqueId>(id), rank, size, settings);
  Own(comm);
  return comm;
}

void NcclBackend::Own(std::shared_ptr<NcclComm> comm) {
  const Lock lock(mutex_);
  comms_.push_back(std::move(comm));
}

std::shared_ptr<NcclLane> NcclBackend::AddLane(std::shared_ptr<Lane> checks,
                                               std::shared_ptr<NcclComm> comm,
                                               const GpuSettings& settings, NcclLane::Role role) {
  gpu::Bind();
  auto lane = std::make_shared<NcclLane>(shared_from_this(), std::move(checks), std::move(comm),
                                         settings, role);
  const Lock lock(mutex_);
  return lanes_.emplace_back(std::move(lane));
}

std::shared_ptr<GpuLane> NcclBackend::NewPairLanes(std::shared_ptr<TransferLane> checks,
                                                   const GpuSettings& settings) {
  return std::make_shared<PairLanes>(shared_from_this(), std::move(checks), settings);
}

NcclBackend::Lanes NcclBackend::lanes() const {
  const Lock lock(mutex_);
  return lanes_;
}

GpuFailure::Groups NcclBackend::GroupsInFlight() const {
  std::set<std::shared_ptr<GroupStatus>> groups;
  for (const std::shared_ptr<NcclLane>& lane : lanes()) {
    if (lane->tracker().HasUnfinishedCalls()) groups.insert(lane->shared_status());
  }
  return {groups.begin(), groups.end()};
}

bool NcclBackend::Remove(const NcclLane& lane, bool captured) {
  // An abort that is stuck keeps the issue lock for good.
  std::unique_lock<std::mutex> issuing(issue_mutex_, std::defer_lock);
  for (Backoff backoff(Backoff::Style::kSleep); !issuing.try_lock() && !aborting_;) backoff.Pause();
  const bool destroys = lane.comm() && !aborting_ && !failure_.has_happened();
  const Lock lock(mutex_);
  std::erase_if(lanes_, [&](const auto& open) { return open.get() == &lane; });
  if (destroys) Destroy(lane.comm(), captured);
  return issuing.owns_lock();
}

// Destroying waits for the other members, so each communicator gets a thread, and ranks may choose
// different orders.
void NcclBackend::Destroy(const std::shared_ptr<NcclComm>& comm, bool captured) {
  // At the job's end, a graph that is still alive would keep the thread for ever.
  if (std::erase(comms_, comm) == 0 || (stopped_ && captured)) return;
  std::list<DetachableThread>& threads = captured ? destroying_captured_ : destroying_;
  threads.remove_if(std::mem_fn(&DetachableThread::done));
  threads.emplace_back([comm] { comm->Destroy(); });
}

void NcclBackend::AwaitDestroyed() {
  Lock lock(mutex_);
  // A split may have made one for a group that then could not be made.
  while (!comms_.empty()) Destroy(std::shared_ptr(comms_.back()), /*captured=*/false);
  for (Backoff backoff(Backoff::Style::kSleep); !destroying_.empty();) {
    destroying_.remove_if(std::mem_fn(&DetachableThread::done));
    lock.unlock();
    backoff.Pause();
    lock.lock();
  }
  lock.unlock();
  try {
    memory_->Trim();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA may be unloading.
  }
}

bool NcclBackend::IsQuiet() const {
  for (const std::shared_ptr<NcclLane>& lane : lanes()) lane->tracker().Poll();
  return GroupsInFlight().empty();
}

void NcclBackend::HurryChecks() {
  for (const std::shared_ptr<NcclLane>& lane : lanes()) lane->Hurry();
}

void NcclBackend::AwaitStream(const std::function<bool()>& is_idle) {
  HurryChecks();
  PollUntil(*health_, nullptr, {}, [&] {
    ThrowIfFailed();
    return is_idle();
  });
  for (const std::shared_ptr<NcclLane>& lane : lanes()) {
    // Only a call that has finished can have written anything. A later one may wait for a peer that
    // is waiting for this thread, and so may an open send that NCCL has buffered.
    CallTracker& tracker = lane->tracker();
    const uint64_t needed =
        std::min(tracker.Poll(), lane->status().overlaps() ? tracker.awaited() : UINT64_MAX);
    PollUntil(*health_, &lane->status(), kNoDemand, [&] {
      ThrowIfFailed();
      return tracker.verified() >= needed;
    });
  }
}

void NcclBackend::LookForErrors() {
  for (const std::shared_ptr<NcclLane>& lane : lanes()) {
    CallTracker& tracker = lane->tracker();
    tracker.Poll();
    if (!lane->comm() || !tracker.HasUnfinishedCalls() || failure_.has_happened() || aborting_)
      continue;
    try {
      gpu::Bind();
      const gpu::RelaxedCapture relaxed;
      lane->comm()->ThrowIfAsyncError();
    } catch (const Error& error) {
      tracker.Fail(error);
    }
  }
}

// The monitor sees one call for each group, so of a group's pairs it gets the oldest.
void NcclBackend::ShowUnfinishedCalls() const {
  std::map<std::shared_ptr<GroupStatus>, std::optional<Wait>> oldest;
  for (const std::shared_ptr<NcclLane>& lane : lanes()) {
    lane->tracker().Poll();
    std::optional<Wait>& known = oldest[lane->shared_status()];
    const std::optional<Wait> wait = lane->tracker().OldestUnfinished();
    if (wait && (!known || wait->call.started < known->call.started)) known = wait;
  }
  for (auto& [group, wait] : oldest) group->SetGpuWait(std::move(wait));
}

void NcclBackend::ServeCallbacks(const std::shared_ptr<GpuLane>& lane) {
  lane->Hurry();
  const Lock lock(poller_mutex_);
  if (!poller_) return;
  lanes_with_callbacks_.insert(lane);
  poller_->Wake();
}

void NcclBackend::Poll(HelperThread& thread) {
  constexpr Clock::duration kTick = std::chrono::milliseconds(100);
  constexpr Clock::duration kTickForCallbacks = std::chrono::microseconds(200);
  Clock::time_point next_look = Clock::now() + kTick;
  for (bool has_callbacks = false; thread.Sleep(has_callbacks ? kTickForCallbacks : kTick);) {
    if (Clock::now() >= next_look) {
      next_look = Clock::now() + kTick;
      if (issue_mutex_.try_lock()) {
        const Lock lock(issue_mutex_, std::adopt_lock);
        LookForErrors();
      }
      ShowUnfinishedCalls();
      // The program may have got the error from a call on the CPU.
      if (failure_.has_happened() && failure_.group().incident().told) StartAbort();
    }
    const Lock lock(poller_mutex_);
    std::erase_if(lanes_with_callbacks_,
                  [](const auto& lane) { return !lane->SubmitEndedCallbacks(); });
    has_callbacks = !lanes_with_callbacks_.empty();
  }
}

// Aborting releases the streams over garbage, so it waits until the program is being told.
void NcclBackend::ThrowFailure() {
  if (!stopped_) StartAbort();
  failure_.group().ThrowFailure();
}

void NcclBackend::StartAbort() {
  std::call_once(abort_once_, [&] {
    aborting_ = true;
    abort_.emplace([self = shared_from_this()] {
      const auto stall = self->health_->record().BeginStall("NCCL's abort is stuck");
      // It may also release the peers' kernels, so they must have heard of the failure first.
      self->health_->notifier().AwaitAcknowledgements();
      self->tallies_.ReleaseHolds();           // NCCL waits for the GPU as it frees its memory.
      const Lock issuing(self->issue_mutex_);  // No thread may be inside NCCL.
      Lock lock(self->mutex_);
      const std::vector<std::shared_ptr<NcclComm>> comms = std::exchange(self->comms_, {});
      lock.unlock();
      NcclComm::AbortAll(comms);
    });
  });
}

void NcclBackend::Stop(bool failed) {
  constexpr Seconds kAbortGets(2);
  gpu::SetStreamVerifier(nullptr);
  Lock lock(poller_mutex_);
  std::unique_ptr<HelperThread> poller = std::move(poller_);
  lanes_with_callbacks_.clear();
  lock.unlock();
  poller.reset();
  stopped_ = true;
  if (!failed) return;
  StartAbort();
  const Seconds deadline = RunningTime() + kAbortGets;
  for (Backoff backoff(Backoff::Style::kSleep); !abort_->done() && RunningTime() < deadline;) {
    backoff.Pause();
  }
}

}  // namespace rankwise::internal
