#include "parallel/order/transfer_lane.h"

#include "runtime/running_time.h"

namespace rankwise::internal {

TransferLane::TransferLane(std::shared_ptr<GroupStatus> status, std::unique_ptr<CpuBackend> backend)
    : Lane(std::move(status)), backend_(std::move(backend)) {
  this->status().set_overlaps();
}

uint64_t TransferLane::Start(std::span<CallData> calls, Stream /*stream*/,
                             std::unique_ptr<Observation> observation) {
  const Lock lock(mutex_);
  if (status().closed()) status().ThrowClosed();
  return Open({std::move_iterator(calls.begin()), std::move_iterator(calls.end())},
              std::move(observation));
}

bool TransferLane::Check(std::span<const CallData> calls, const std::function<bool()>& is_awaited) {
  Lock lock(mutex_);
  const uint64_t number = Open({calls.begin(), calls.end()}, nullptr);
  lock.unlock();
  for (Backoff backoff(Backoff::Style::kSleep);
       Progress(number) == Outcome::kPending && !is_awaited();) {
    backoff.Pause();
  }
  Await(number, Backoff::Style::kSleep);
  return Progress(number) == Outcome::kComplete;
}

uint64_t TransferLane::Open(std::vector<CallData> calls, std::unique_ptr<Observation> observation) {
  if (!worker_) {
    worker_ = std::make_unique<HelperThread>("rankwise-group",
                                             [this](HelperThread& thread) { RunWorker(thread); });
  }
  const uint64_t number = started_++;
  const auto entry = pending_.try_emplace(pending_.end(), number);
  Pending& call = entry->second;
  call.calls = std::move(calls);
  call.observation = std::move(observation);
  try {
    if (!status().failed() && !error_) {
      if (call.observation) call.observation->Issue();
      TakeSnapshots(call.calls, {});
      backend_->StartTransfers(call.calls, call.transfers, status());
      for (Transfer& transfer : call.transfers) transfer.owner = number;
      if (call.transfers.empty()) End(entry, Outcome::kComplete);  // Its only peer is this rank.
    }
  } catch (const std::exception& error) {
    error_.emplace(status(), call.calls.front().signature, error);
  }
  Advance();
  worker_->Announce();
  return number;
}

void TransferLane::Advance() {
  if (pending_.empty()) return;
  try {
    while (!error_ && !status().failed() && backend_->AdvanceTransfers(status(), finished_)) {
    }
  } catch (const std::exception& error) {
    error_.emplace(status(), pending_.begin()->second.calls.front().signature, error);
  }
  CompleteFinished();  // A call that has completed just before another failed has its data.
  if (error_ || status().failed()) GiveUp();
}

void TransferLane::CompleteFinished() {
  for (const Transfer* transfer : finished_) {
    const auto call = pending_.find(transfer->owner);
    if (++call->second.finished == call->second.transfers.size()) End(call, Outcome::kComplete);
  }
  finished_.clear();
}

// Fails the pending calls, once the cause is known and their buffers are back.
void TransferLane::GiveUp() {
  if (!std::exchange(abandoned_, true)) {
    std::vector<TensorView> outputs;
    for (const auto& [number, call] : pending_) {
      for (const CallData& transfer : call.calls) outputs.push_back(transfer.output);
    }
    backend_->Abandon(std::move(outputs));
  }
  if ((error_ && !error_->FailGroup()) || !backend_->HasLetGo(status().health())) return;
  while (!pending_.empty()) End(pending_.begin(), Outcome::kFailed);
}

void TransferLane::End(PendingCalls::iterator call, Outcome outcome) {
  const uint64_t number = call->first;
  if (outcome == Outcome::kFailed) {
    status().incident().cut_short = true;
    failed_.insert(number);
  } else if (call->second.observation) {
    call->second.observation->Complete();
  }
  if (call->second.deadline) awaited_.erase({*call->second.deadline, number});
  polled_.erase(number);
  pending_.erase(call);
  SubmitCallbacks(number);
}

Lane::Outcome TransferLane::Progress(uint64_t number) {
  const InsideCall inside;
  const Lock lock(mutex_);
  if (pending_.contains(number)) Advance();
  if (pending_.contains(number)) return Outcome::kPending;
  return failed_.contains(number) ? Outcome::kFailed : Outcome::kComplete;
}

bool TransferLane::IsIdle() {
  const Lock lock(mutex_);
  return pending_.empty();
}

void TransferLane::NoteAwaited(uint64_t number) {
  const auto call = pending_.find(number);
  if (call == pending_.end() || call->second.deadline) return;
  call->second.deadline = RunningTime() + call->second.calls.front().timeout;
  awaited_.emplace(*call->second.deadline, number);
}

void TransferLane::NotePoll(uint64_t number) {
  const Lock lock(mutex_);
  if (pending_.contains(number)) polled_.insert(number);
}

void TransferLane::Expect(uint64_t number) {
  const Lock lock(mutex_);
  if (!pending_.contains(number)) return SubmitCallbacks(number);
  polled_.insert(number);
}

void TransferLane::Await(uint64_t number, Backoff::Style style) {
  const auto has_ended = [&] { return Progress(number) != Outcome::kPending; };
  Backoff backoff(style);
  do {
    if (has_ended()) return;
  } while (!backoff.Pause());
  Lock lock(mutex_);
  NoteAwaited(number);
  lock.unlock();
  PollUntil(status().health(), &status(), {}, has_ended);
}

void TransferLane::Drain() {
  Lock lock(mutex_);
  for (const uint64_t end = started_; !pending_.empty() && pending_.begin()->first < end;) {
    const uint64_t oldest = pending_.begin()->first;
    lock.unlock();
    Await(oldest);
    lock.lock();
  }
}

void TransferLane::Close(std::optional<CallSite> site) {
  Drain();
  Lock lock(mutex_);
  std::unique_ptr<HelperThread> worker = std::move(worker_);
  const std::unique_ptr<CpuBackend> backend = std::move(backend_);
  lock.unlock();
  worker.reset();  // From here on, this thread writes the ledger.
  backend->Close(status(), site);
}

void TransferLane::RunWorker(HelperThread& thread) {
  for (uint64_t seen = 0; thread.Idle([&] { return started_ != seen; });) {
    seen = started_;
    while (!IsIdle()) ShowOneCall();
  }
}

std::optional<uint64_t> TransferLane::CallToShow() const {
  if (!awaited_.empty()) return awaited_.begin()->second;
  if (!polled_.empty()) return *polled_.rbegin();
  return pending_.empty() ? std::nullopt : std::optional(pending_.begin()->first);
}

std::vector<Need> TransferLane::NeedsOf(uint64_t number) const {
  std::vector<Need> needs;
  for (const Transfer& transfer : pending_.at(number).transfers) {
    // No member is to blame while a transfer waits for any of them, or for this rank.
    if (transfer.done || transfer.peer == kAnyPeer || transfer.peer == status().rank()) continue;
    needs.push_back(NeedOf(transfer, status()));
  }
  return needs;
}

// Moves all calls on, for as long as the same one is to be shown and needs the same.
void TransferLane::ShowOneCall() {
  Lock lock(mutex_);
  const std::optional<uint64_t> shown = CallToShow();
  if (!shown) return;
  // The monitor's clock starts anew, so a call that was shown before gets what is left of its time.
  const Pending& call = pending_.at(*shown);
  const CallData& first = call.calls.front();
  status().BeginCall(first.signature, first.site,
                     call.deadline ? *call.deadline - RunningTime() : first.timeout);
  const size_t finished = call.finished;
  uint64_t matches = backend_->matches();
  std::vector<Need> needs = NeedsOf(*shown);
  lock.unlock();

  const auto has_changed = [&] {
    const Lock polling(mutex_);
    Advance();
    if (polled_.contains(*shown)) status().NotePoll();
    if (CallToShow() != shown || pending_.at(*shown).finished != finished) return true;
    const uint64_t earlier_matches = std::exchange(matches, backend_->matches());
    return matches != earlier_matches && NeedsOf(*shown) != needs;
  };
  try {
    Waiter(status(), Backoff::Style::kSleep, kNoDemand)
        .UntilAny([&] { return needs; }, has_changed);
  } catch (const Error&) {  // The group has failed, which ends the calls.
    PollUntil(status().health(), &status(), kNoDemand, has_changed);
  }
  status().EndCall();
}

}  // namespace rankwise::internal
