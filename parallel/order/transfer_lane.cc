#include "parallel/order/transfer_lane.h"

#include <algorithm>

#include "parallel/health/call_error.h"
#include "parallel/job/process_exit.h"

namespace rankwise::internal {

TransferLane::TransferLane(GroupStatus& watch, CpuBackend& host) : watch_(watch), host_(host) {}

std::optional<uint64_t> TransferLane::Start(std::span<CallData> calls,
                                            std::unique_ptr<Observation> observation) {
  const std::lock_guard lock(mutex_);
  if (stopped_) return std::nullopt;
  if (!worker_)
    worker_.emplace("rankwise-group", [this](HelperThread& thread) { RunWorker(thread); });
  const uint64_t number = started_++;
  Open& open = open_[number];
  open.calls = {std::move_iterator(calls.begin()), std::move_iterator(calls.end())};
  open.observation = std::move(observation);
  try {
    if (!watch_.failed()) {
      if (open.observation) open.observation->Issue();
      TakeSnapshots(open.calls, {});
      host_.PostTransfers(open.calls, open.transfers, watch_);
    }
  } catch (const std::exception& error) {
    Fail(error);
  }
  Advance();
  worker_->Announce();
  return number;
}

void TransferLane::Advance() {
  if (open_.empty()) return;
  if (watch_.failed()) return GiveUpAll();
  try {
    // A call whose only peer is this rank is complete without any progress.
    bool advanced = open_.rbegin()->second.transfers.empty();
    while (host_.AdvanceTransfers(watch_)) advanced = true;
    if (!advanced) return;
    std::erase_if(open_, [](const auto& entry) {
      const Open& open = entry.second;
      const bool complete = std::ranges::all_of(open.transfers, &Transfer::done);
      if (complete && open.observation) open.observation->Complete();
      return complete;
    });
  } catch (const std::exception& error) {
    Fail(error);
  }
}

void TransferLane::Fail(const std::exception& error) {
  FailByCall(watch_, open_.begin()->second.calls.front().signature, error);
  GiveUpAll();
}

void TransferLane::GiveUpAll() {
  host_.Abandon();
  watch_.set_interrupted();
  for (const auto& [number, open] : open_) {
    // One that has completed just before another failed has its data.
    if (open.transfers.empty() || !std::ranges::all_of(open.transfers, &Transfer::done))
      failed_.insert(number);
  }
  open_.clear();
}

bool TransferLane::HasEnded(uint64_t number) {
  const InsideCall inside;
  const std::lock_guard lock(mutex_);
  if (open_.contains(number)) Advance();
  return !open_.contains(number);
}

bool TransferLane::HasFailed(uint64_t number) const {
  const std::lock_guard lock(mutex_);
  return failed_.contains(number);
}

bool TransferLane::IsIdle() const {
  const std::lock_guard lock(mutex_);
  return open_.empty();
}

void TransferLane::Await(uint64_t number) {
  for (Backoff backoff(watch_.health().style()); !backoff.Pause();) {
    if (HasEnded(number)) return;
  }
  std::unique_lock lock(mutex_);
  const auto entry = long_awaited_.insert(number);
  lock.unlock();
  AwaitEarlierCalls(watch_.health(), &watch_, [&] { return HasEnded(number); });
  lock.lock();
  long_awaited_.erase(entry);
}

void TransferLane::AwaitAll() {
  const uint64_t end = started_;
  for (std::unique_lock lock(mutex_); !open_.empty() && open_.begin()->first < end; lock.lock()) {
    const uint64_t oldest = open_.begin()->first;
    lock.unlock();
    Await(oldest);
  }
}

void TransferLane::Stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  lock.unlock();
  AwaitAll();
  worker_.reset();
}

void TransferLane::RunWorker(HelperThread& thread) {
  for (uint64_t seen = 0; thread.Idle([&] { return started_ != seen; });) {
    seen = started_;
    while (!IsIdle()) ShowOneCall();
  }
}

std::optional<uint64_t> TransferLane::CallToShow() const {
  for (const uint64_t number : long_awaited_) {
    if (open_.contains(number)) return number;
  }
  return open_.empty() ? std::nullopt : std::optional(open_.begin()->first);
}

// Moves all calls on, for as long as the same one is to be shown and needs the same of its peers.
void TransferLane::ShowOneCall() {
  std::unique_lock lock(mutex_);
  const std::optional<uint64_t> shown = CallToShow();
  if (!shown) return;
  const CallData& call = open_.at(*shown).calls.front();
  watch_.BeginCall(call.signature, call.site);
  const auto current_needs = [&] {
    std::vector<Need> needs;
    for (const Transfer& transfer : open_.at(*shown).transfers) {
      if (!transfer.done) needs.push_back(NeedOf(transfer));
    }
    return needs;
  };
  std::vector<Need> needs = current_needs();
  lock.unlock();
  const auto has_changed = [&] {
    const std::lock_guard polling(mutex_);
    Advance();
    return CallToShow() != shown || current_needs() != needs;
  };
  try {
    Waiter(watch_, Backoff::Style::kSleep).UntilAny([&] { return needs; }, has_changed);
  } catch (const Error&) {  // The group has failed, which ends the calls.
    has_changed();
  }
  watch_.EndCall();
}

}  // namespace rankwise::internal
