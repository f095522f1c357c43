#include "parallel/gpu/call_tracker.h"

namespace rankwise::internal {

CallTracker::CallTracker(Health& health, bool check_in_background) : health_(health) {
  for (Entry& entry : entries_) entry.calls.reserve(2);  // For a SendRecv.
  if (check_in_background)
    checker_.emplace("rankwise-check", [this](HelperThread& thread) { CheckAll(thread); });
}

void CallTracker::AwaitRoom(const std::function<void()>& throw_nccl_errors) {
  Hurry();
  PollUntil(health_, nullptr, {}, [&] {
    LookForErrors(throw_nccl_errors);
    return HasRoom() || failed_;
  });
}

void CallTracker::Hurry() {
  if (checked_ < begun_ && checker_) checker_->Wake();
}

std::optional<uint64_t> CallTracker::Begin(const std::shared_ptr<CallLane>& checks,
                                           std::span<const CallData> calls, bool captured) {
  if (failed_) return std::nullopt;
  const uint64_t number = begun_.load(std::memory_order_relaxed) + 1;
  Entry& entry = At(number);
  entry.calls.assign(calls.begin(), calls.end());
  for (CallData& call : entry.calls) {
    call.input_owner = call.output_owner = nullptr;
    call.timeout =
        call.own_timeout.value_or(checks->status().timeout());  // A replay is a new call.
  }
  if (entry.checks != checks) entry.checks = checks;
  entry.captured = captured;
  entry.turn = checks->TakeNumber();
  checks->status().NoteGpuCall(number);
  // Before the launch, which can block until the peers arrive.
  begun_ = number;
  checker_ ? checker_->Announce() : CheckNext();
  return failed_ ? std::nullopt : std::optional(number);
}

bool CallTracker::AwaitCheck(uint64_t number) {
  Hurry();
  PollUntil(health_, nullptr, {}, [&] { return checked_ >= number; });
  return !failed_;
}

void CallTracker::End(Stream stream) {
  const uint64_t number = begun_.load(std::memory_order_relaxed);
  if (Entry& entry = At(number); !entry.captured) {
    const Lock lock(event_mutex_);
    entry.finished.Record(stream);
    last_eager_ = number;
  }
  launched_.store(number, std::memory_order_release);
}

void CallTracker::Order(uint64_t number, Stream stream) {
  const Lock lock(event_mutex_);
  if (number > finished_ && !stopped_) At(number).finished.Precede(stream);
}

bool CallTracker::HasFinished(uint64_t number) {
  while (number > finished_ && At(number).captured) --number;
  return number == finished_ || At(number).finished.Finished();
}

uint64_t CallTracker::Poll() {
  const Lock lock(poll_mutex_);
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
      if (!At(number).checks->status().failed()) continue;
      Fail(At(number).checks->shared_status());
      break;
    }
    if (!failed_) finished_ = finished;
  } catch (const Error& error) {
    FailOldest(error);
  }
  return finished_;
}

void CallTracker::FailOldest(const Error& error) {
  const std::shared_ptr<GroupStatus>& oldest =
      At(std::min<uint64_t>(finished_ + 1, launched_)).checks->shared_status();
  health_.Fail(*oldest, LocalFailure(health_, oldest->members().name(), error));
  Fail(oldest);
}

void CallTracker::Fail(const std::shared_ptr<GroupStatus>& group) {
  std::call_once(failing_, [&] {
    const Failure& failure = group->incident().failure;
    group->incident().cut_short = true;
    health_.FailEveryGroup(failure);
    // The abort will release these groups' kernels on the peers too, which must not take what they
    // leave behind for a result.
    for (const std::shared_ptr<GroupStatus>& other : health_.LiveGroups()) {
      if (other->last_gpu_call() <= finished_) continue;
      health_.notifier().Announce(other->members().ranks(),
                                  GroupFailure{other->id(), failure.ForPeers()});
    }
    failed_group_ = group;
    failed_ = true;
  });
}

void CallTracker::CheckAll(HelperThread& thread) {
  uint64_t seen = 0;
  while (thread.Idle([&] { return begun_ > seen; })) {
    for (seen = begun_; checked_ < seen;) CheckNext();
  }
}

void CallTracker::LookForErrors(const std::function<void()>& throw_nccl_errors) {
  if (Poll() == launched_ || failed_) return;
  try {
    gpu::Bind();
    const gpu::RelaxedCapture relaxed;
    throw_nccl_errors();
  } catch (const Error& error) {
    const Lock lock(poll_mutex_);
    FailOldest(error);
  }
}

// Checks the next call and, in the same exchange, those of its group that follow it directly.
void CallTracker::CheckNext() {
  const uint64_t number = checked_ + 1;
  Entry& entry = At(number);
  CallLane& checks = *entry.checks;
  later_.clear();
  for (uint64_t next = number + 1, begun = begun_; next <= begun; ++next) {
    const Entry& other = At(next);
    if (other.checks != entry.checks || other.turn != entry.turn + (next - number) ||
        !CanCheckAhead(other.calls)) {
      break;
    }
    later_.push_back(&other.calls.front());
  }
  health_.SetGroupBeingChecked(&checks.status());
  const CallLane::Checked result = checks.CheckInTurn(entry.turn, entry.calls, later_);
  health_.SetGroupBeingChecked(nullptr);
  for (int i = 0; i <= result.extra; ++i) At(number + i).collectives = result.collectives + i;
  if (!result.agreed) Fail(checks.shared_status());
  if (!failed_) verified_ = number + result.extra;
  checked_ = number + result.extra;
}

void CallTracker::ShowOldest() {
  const Lock lock(poll_mutex_);
  const uint64_t oldest = finished_ < verified_ ? finished_ + 1 : 0;
  if (oldest == shown_) return;
  if (shown_group_) std::exchange(shown_group_, nullptr)->SetGpuWait(std::nullopt);
  shown_ = oldest;
  if (oldest == 0) return;
  const Entry& entry = At(oldest);
  const CallData& call = entry.calls.back();
  shown_group_ = entry.checks->shared_status();
  shown_group_->SetGpuWait(
      Wait{.call = {{call.signature, call.site}, oldest, entry.collectives, Clock::now()},
           .timeout = call.timeout,
           .on_gpu = true});
}

void CallTracker::Stop() {
  if (checker_) checker_->Stop();
  const Lock polling(poll_mutex_);
  const Lock lock(event_mutex_);
  stopped_ = true;
  shown_group_ = nullptr;
  entries_.clear();
}

}  // namespace rankwise::internal
