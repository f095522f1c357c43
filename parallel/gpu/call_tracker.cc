#include "parallel/gpu/call_tracker.h"

#include "parallel/order/transfer_lane.h"

namespace rankwise::internal {

using std::chrono::microseconds;

CallTracker::CallTracker(std::shared_ptr<Lane> checks, Tally& tally, GpuFailure& failure,
                         Checker checker)
    : checks_(std::move(checks)),
      turns_(dynamic_cast<CallLane*>(checks_.get())),
      group_(checks_->status()),
      tally_(tally),
      failure_(failure),
      kind_(checker) {
  if (checker != Checker::kNone)
    checker_.emplace("rankwise-check", [this](HelperThread& thread) { RunChecker(thread); });
}

void CallTracker::Begin(std::span<const CallData> calls, const Marks& before, const Marks& after,
                        bool has_event, const Blocking& blocking) {
  const uint64_t number = last_number() + 1;
  Entry& entry = At(number);
  Lock lock(entry_mutex_);
  if (has_event && !entry.finished) entry.finished.emplace();
  entry.has_event = has_event;
  entry.before = before;
  entry.after = after;
  lock.unlock();
  entry.confirms = blocking.confirms_collectives;
  if (blocking.new_transfers.empty()) {
    entry.calls.assign(calls.begin(), calls.end());
  } else {  // A transfer is confirmed by being checked twice in a row.
    entry.calls.clear();
    for (size_t i = 0; i < calls.size(); ++i) {
      const bool is_new = std::ranges::binary_search(blocking.new_transfers, i);
      entry.calls.insert(entry.calls.end(), is_new ? 2 : 1, calls[i]);
    }
  }
  for (CallData& call : entry.calls) {
    call.input_owner = call.output_owner = nullptr;
    call.needs_snapshot = false;
    call.timeout = call.own_timeout.value_or(group_.timeout());  // A replay is a new call.
  }
  if (turns_ != nullptr) entry.turn = turns_->TakeNumber();
  group_.AddUncheckedGpuCalls(1);
  begun_ = number;
  if (checker_) checker_->Announce();
}

void CallTracker::End(Stream stream) {
  const uint64_t number = last_number();
  if (Entry& entry = At(number); entry.has_event) {
    entry.finished->Record(stream);
    last_with_event_ = number;
  }
  launched_.store(number, std::memory_order_release);
}

void CallTracker::Order(uint64_t number, Stream stream, Marks* marks) {
  const Lock lock(entry_mutex_);
  if (number <= finished_) return;
  const Entry& entry = At(number);
  entry.finished->Precede(stream);
  if (marks != nullptr) marks->Add(entry.after);
}

void CallTracker::NoteAwaited(uint64_t number) {
  for (uint64_t known = awaited_; known < number;) awaited_.compare_exchange_weak(known, number);
}

void CallTracker::Hurry() {
  if (checked_ < begun_ && checker_) checker_->Wake();
}

bool CallTracker::HelpCheck(uint64_t number) {
  if (checked_ >= number) return true;
  if (!check_mutex_.try_lock()) return false;
  const Lock lock(check_mutex_, std::adopt_lock);
  const InsideCall inside;
  return !CheckThrough(number, group_.health().style());
}

void CallTracker::RunChecker(HelperThread& thread) {
  const auto style = kind_ == Checker::kPolling ? Backoff::Style::kYield : Backoff::Style::kSleep;
  // Even once it is to stop, it takes the turns that are its own, or the group could not close.
  for (bool running = true; running || checked_ < begun_;) {
    running = running && AwaitCalls(thread);
    Lock lock(check_mutex_);
    const std::optional<Mark> obstacle = CheckThrough(begun_, style);
    lock.unlock();
    if (obstacle) AwaitObstacle(*obstacle);
  }
}

// A stream may be held until the next call's check has passed, so this looks often for a while.
bool CallTracker::AwaitCalls(HelperThread& thread) {
  const auto has_calls = [&] { return checked_ < begun_; };
  if (kind_ == Checker::kPolling) {
    const Clock::time_point end = Clock::now() + microseconds(500);
    while (!has_calls() && Clock::now() < end) std::this_thread::yield();
  }
  return has_calls() || thread.Idle(has_calls, {.length = microseconds(50), .count = 10});
}

void CallTracker::AwaitObstacle(Mark obstacle) {
  group_.SetObstacle({obstacle.tally->group, &obstacle.tally->passed, obstacle.number});
  Backoff backoff(Backoff::Style::kSleep);
  while (!obstacle.passed() && !group_.failed() && !failure_.has_happened()) backoff.Pause();
}

// Returns what keeps it from going on, if it does not get that far.
std::optional<Mark> CallTracker::CheckThrough(uint64_t number, Backoff::Style style) {
  while (checked_ < number) {
    const uint64_t next = checked_ + 1;
    const Mark* const obstacle = At(next).before.FirstOpen(&tally_);
    if (obstacle != nullptr && !group_.failed() && !failure_.has_happened()) return *obstacle;

    CallLane::Checked result;
    if (turns_ != nullptr) {
      result = CheckInTurn(next, style);
    } else {
      result.agreed = static_cast<TransferLane&>(*checks_).Check(At(next).calls,
                                                                 [&] { return awaited_ >= next; });
    }
    const int count = 1 + result.extra;
    for (int i = 0; i < count; ++i) At(next + i).collectives = result.collectives + i;
    if (result.agreed) agreed_ += count;
    if (!result.agreed) failure_.Set(checks_->shared_status());
    if (!failure_.has_happened()) {
      verified_ += count;
      tally_.passed += count;
    }
    group_.AddUncheckedGpuCalls(-count);
    checked_ += count;
  }
  return std::nullopt;
}

// Checks a call and, in the same exchange, those that follow it directly and are due too.
CallLane::Checked CallTracker::CheckInTurn(uint64_t number, Backoff::Style style) {
  Entry& entry = At(number);
  later_.clear();
  for (uint64_t next = number + 1, begun = begun_; next <= begun && !entry.confirms; ++next) {
    const Entry& other = At(next);
    if (other.turn != entry.turn + (next - number) || other.confirms ||
        !CanCheckAhead(other.calls) || other.before.FirstOpen(&tally_) != nullptr) {
      break;
    }
    later_.push_back(&other.calls.front());
  }
  return turns_->CheckInTurn(entry.turn, entry.calls, later_, entry.confirms, style);
}

bool CallTracker::HasFinished(uint64_t number) {
  while (number > finished_ && !At(number).has_event) --number;
  return number == finished_ || At(number).finished->Finished();
}

uint64_t CallTracker::Poll() {
  const Lock lock(poll_mutex_);
  const uint64_t launched = launched_.load(std::memory_order_acquire);
  if (stopped_ || failure_.has_happened() || finished_ == launched) return finished_;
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
    if (group_.failed()) failure_.Set(checks_->shared_status());
    if (!failure_.has_happened()) finished_ = finished;
  } catch (const Error& error) {
    Fail(error);
  }
  return finished_;
}

void CallTracker::Fail(const Error& error) {
  Health& health = group_.health();
  health.Fail(group_, LocalFailure(health, group_.members().name(), error));
  failure_.Set(checks_->shared_status());
}

std::optional<Wait> CallTracker::OldestUnfinished() {
  const Lock lock(poll_mutex_);
  const uint64_t number = finished_ + 1;
  if (stopped_ || number > verified_) return std::nullopt;
  if (!oldest_ || oldest_->call.serial != number) {
    const Entry& entry = At(number);
    const CallData& call = entry.calls.back();
    oldest_ = {.call = {{call.signature, call.site}, number, entry.collectives, Clock::now()},
               .timeout = call.timeout,
               .on_gpu = true};
  }
  return oldest_;
}

bool CallTracker::StopChecking() {
  NoteAwaited(begun_);
  if (checker_) checker_->Stop();
  const Lock checking(check_mutex_);
  const Lock polling(poll_mutex_);
  stopped_ = true;
  return verified_ == begun_;
}

void CallTracker::FreeEvents() { entries_.clear(); }

}  // namespace rankwise::internal
