#include "parallel/health/notifier.h"

#include <algorithm>

#include "runtime/backoff.h"
#include "runtime/running_time.h"

namespace rankwise::internal {

std::shared_ptr<Transport> Notifier::transport() const {
  const Lock lock(mutex_);
  return transport_;
}

void Notifier::Send(int rank, const Notice& notice) const {
  if (const auto link = transport()) link->Notify(rank, Encode({.notice = notice}));
}

void Notifier::Announce(std::span<const int> ranks, const Notice& notice) {
  constexpr Seconds kAcknowledgeWithin(1.5);
  const std::shared_ptr<Transport> link = transport();
  if (!link) return;
  const int self = link->position().rank;
  const std::string bytes = Encode({.notice = notice, .acknowledge_to = self});
  for (const int rank : ranks) {
    Lock lock(mutex_);
    if (rank == self || lost_.contains(rank)) continue;
    outstanding_[rank] = {outstanding_[rank].notices + 1, RunningTime() + kAcknowledgeWithin};
    lock.unlock();
    link->Notify(rank, bytes);
  }
  link->Progress();
}

void Notifier::AwaitAcknowledgements() {
  for (Backoff backoff(Backoff::Style::kSleep);; backoff.Pause()) {
    StandInForMonitor();
    const Seconds now = RunningTime();
    const auto is_due = [&](const auto& entry) { return now < entry.second.deadline; };
    const Lock lock(mutex_);
    if (!transport_ || std::ranges::none_of(outstanding_, is_due)) return;
  }
}

void Notifier::Forget(int lost_rank) {
  const Lock lock(mutex_);
  outstanding_.erase(lost_rank);
  lost_.insert(lost_rank);
}

bool Notifier::Receive(const std::function<void(const Notice&)>& handle) {
  const std::shared_ptr<Transport> link = transport();
  if (!link) return false;
  link->Progress();
  const std::vector<std::string> received = link->TakeNotices();
  for (const std::string& bytes : received) {
    const Envelope envelope = Decode(bytes);
    if (const auto* acknowledgement = std::get_if<Acknowledgement>(&envelope.notice)) {
      const Lock lock(mutex_);
      if (--outstanding_[acknowledgement->rank].notices <= 0)
        outstanding_.erase(acknowledgement->rank);
      continue;
    }
    handle(envelope.notice);
    if (envelope.acknowledge_to >= 0) {
      Send(envelope.acknowledge_to, Acknowledgement{link->position().rank});
    }
  }
  if (!received.empty()) link->Progress();
  return !received.empty();
}

std::vector<int> Notifier::LostPeers() const {
  const std::shared_ptr<Transport> link = transport();
  return link ? link->LostPeers() : std::vector<int>();
}

void Notifier::Close() {
  const Lock lock(mutex_);
  transport_ = nullptr;
}

}  // namespace rankwise::internal
