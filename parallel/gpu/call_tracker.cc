#include "parallel/gpu/call_tracker.h"

#include "parallel/transport/mpi/control_channel.h"

namespace rankwise::internal {

CallTracker::CallTracker(Health& health, bool check_in_background,
                         std::function<void()> throw_nccl_errors)
    : health_(health), throw_nccl_errors_(std::move(throw_nccl_errors)) {
  for (Entry& entry : entries_) entry.calls.reserve(2);  // For a SendRecv.
  if (check_in_background)
    checker_.emplace("rankwise-check", [this](HelperThread& thread) { CheckAll(thread); });
  watcher_.emplace("rankwise-gpu", [this](HelperThread& thread) { WatchGpu(thread); });
}

std::optional<uint64_t> CallTracker::Begin(GroupState& group, std::span<const CallData> calls,
                                           bool captured) {
  const uint64_t number = begun_.load(std::memory_order_relaxed) + 1;
  const auto has_room = [&] {
    return number - std::min<uint64_t>(checked_, finished_) <= kCapacity;
  };
  if (!has_room()) {
    Hurry();
    AwaitEarlierCalls(health_, nullptr, [&] {
      if (Poll() < launched_ && !has_room()) LookForErrors();
      return has_room() || failed_;
    });
  }
  if (failed_) return std::nullopt;
  Entry& entry = At(number);
  entry.calls.assign(calls.begin(), calls.end());
  for (CallData& call : entry.calls) call.input_owner = call.output_owner = nullptr;
  if (entry.group.get() != &group) entry.group = group.shared_from_this();
  entry.captured = captured;
  entry.turn = group.TakeNumber();
  group.watch().NoteGpuCall(number);
  // Before the launch, which can block until the peers arrive.
  begun_ = number;
  checker_ ? checker_->Announce() : CheckNext();
  return failed_ ? std::nullopt : std::optional(number);
}

bool CallTracker::AwaitCheck(uint64_t number) {
  Hurry();
  AwaitEarlierCalls(health_, nullptr, [&] { return checked_ >= number; });
  return !failed_;
}

void CallTracker::End(Stream stream) {
  const uint64_t number = begun_.load(std::memory_order_relaxed);
  if (Entry& entry = At(number); !entry.captured) {
    const std::lock_guard lock(event_mutex_);
    entry.finished.Record(stream);
    last_eager_ = number;
  }
  launched_.store(number, std::memory_order_release);
}

void CallTracker::Order(uint64_t number, Stream stream) {
  const std::lock_guard lock(event_mutex_);
  if (number > finished_ && !stopped_) At(number).finished.Precede(stream);
}

bool CallTracker::HasFinished(uint64_t number) {
  while (number > finished_ && At(number).captured) --number;
  return number == finished_ || At(number).finished.Finished();
}

uint64_t CallTracker::Poll() {
  const std::lock_guard lock(poll_mutex_);
  const uint64_t launched = launched_.load(std::memory_order_acquire);
  if (stopped_ || failed_ || finished_ == launched) return finished_;
  try {
    gpu::Bind();
    const gpu::RelaxedCapture relaxed;  // Or a query would ruin a capture on any thread.
    // Calls finish in order, so this is a search for the last.
    uint64_t finished = finished_;
    for (uint64_t unsure = launched - finished, step = unsure; unsure > 0;
         step = (unsure + 1) / 2) {
      const bool done = HasFinished(finished + step);
      if (done) finished += step;
      unsure = done ? unsure - step : step - 1;
    }
    // A call that this rank or a peer has aborted finishes too, over garbage.
    for (uint64_t number = finished_ + 1; number <= std::min(finished + 1, launched); ++number) {
      GroupStatus& group = At(number).group->watch();
      if (!group.failed()) continue;
      group.set_interrupted();
      Fail(group.failure());
      break;
    }
    if (!failed_) finished_ = finished;
  } catch (const Error& error) {
    FailOldest(error);
  }
  return finished_;
}

void CallTracker::FailOldest(const Error& error) {
  GroupStatus& oldest = At(std::min<uint64_t>(finished_ + 1, launched_)).group->watch();
  oldest.set_interrupted();
  Fail(LocalFailure(health_, oldest.members().name(), error));
}

void CallTracker::Fail(const Failure& failure) {
  std::call_once(failing_, [&] {
    failure_ = failure;
    // The groups first: a failure must be older than its delivery.
    for (const auto& group : health_.LiveGroups()) {
      const bool unfinished = group->last_gpu_call() > finished_;
      health_.FailAndTell(*group, failure,
                          unfinished ? group->members().ranks() : std::vector<int>());
    }
    if (health_.channel() != nullptr) health_.channel()->PumpForMonitor();
    failed_ = true;
  });
}

void CallTracker::CheckAll(HelperThread& thread) {
  uint64_t seen = 0;
  while (thread.Idle([&] { return begun_ > seen; })) {
    for (seen = begun_; checked_ < seen;) CheckNext();
  }
}

void CallTracker::WatchGpu(HelperThread& thread) {
  while (thread.Sleep(std::chrono::milliseconds(100))) {
    if (Poll() < launched_ && !failed_) LookForErrors();
    WatchOldest();
  }
}

void CallTracker::LookForErrors() {
  try {
    gpu::Bind();
    const gpu::RelaxedCapture relaxed;
    throw_nccl_errors_();
  } catch (const Error& error) {
    const std::lock_guard lock(poll_mutex_);
    FailOldest(error);
  }
}

// Checks the next call and, in the same exchange, those of its group that follow it directly.
void CallTracker::CheckNext() {
  const uint64_t number = checked_ + 1;
  Entry& entry = At(number);
  GroupState& group = *entry.group;
  later_.clear();
  for (uint64_t next = number + 1, begun = begun_; next <= begun; ++next) {
    const Entry& other = At(next);
    if (other.group != entry.group || other.turn != entry.turn + (next - number) ||
        !CanCheckAhead(other.calls)) {
      break;
    }
    later_.push_back(&other.calls.front());
  }
  health_.SetGroupBeingChecked(&group.watch());
  const GroupState::Checked result = group.CheckInTurn(entry.turn, entry.calls, later_);
  health_.SetGroupBeingChecked(nullptr);
  for (int i = 0; i <= result.extra; ++i) At(number + i).collectives = result.collectives + i;
  if (!result.agreed) Fail(group.watch().failure());
  if (!failed_) verified_ = number + result.extra;
  checked_ = number + result.extra;
}

// Shows the monitor the oldest call that all members have issued and the GPU has not finished.
void CallTracker::WatchOldest() {
  const std::lock_guard lock(poll_mutex_);
  const uint64_t oldest = finished_ < verified_ ? finished_ + 1 : 0;
  if (oldest == stalled_) return;
  if (stalled_group_) std::exchange(stalled_group_, nullptr)->watch().SetDeviceWait(std::nullopt);
  stalled_ = oldest;
  if (oldest == 0) return;
  const Entry& entry = At(oldest);
  const CallData& call = entry.calls.back();
  stalled_group_ = entry.group;
  stalled_group_->watch().SetDeviceWait(
      Ledger::CallEntry{{call.signature, call.site}, oldest, entry.collectives, Clock::now()});
}

void CallTracker::Stop() {
  checker_.reset();
  watcher_.reset();
  const std::scoped_lock lock(poll_mutex_, event_mutex_);
  stopped_ = true;
  stalled_group_ = nullptr;
  entries_.clear();
}

}  // namespace rankwise::internal
