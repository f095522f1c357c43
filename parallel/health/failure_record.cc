#include "parallel/health/failure_record.h"

#include <algorithm>

#include "context/log.h"
#include "rankwise/context/context.h"
#include "runtime/running_time.h"

namespace rankwise::internal {

void Failure::Throw() const {
  if (type == Type::kMismatch) throw MismatchError(text);
  if (type == Type::kTimeout) throw TimeoutError(text);
  if (type == Type::kPeer) throw PeerError(text);
  throw RuntimeError(text);
}

std::shared_ptr<Incident> FailureRecord::Add(const Failure& failure, Incident::Scope scope) {
  std::shared_ptr<Incident> incident(new Incident{failure, scope, RunningTime()});
  Lock lock(mutex_);
  const bool is_first = incidents_.empty();
  incidents_.push_back(incident);
  lock.unlock();
  if (is_first) subscriber_.failed(failure);
  return incident;
}

void FailureRecord::Clear(const Incident& incident) {
  if (incident.scope == Incident::Scope::kJob) return;
  Lock lock(mutex_);
  std::erase_if(incidents_, [&](const auto& entry) { return entry.get() == &incident; });
  const bool recovered = incidents_.empty();
  lock.unlock();
  if (recovered) subscriber_.recovered();
}

std::vector<std::shared_ptr<Incident>> FailureRecord::incidents() const {
  const Lock lock(mutex_);
  return incidents_;
}

std::optional<Failure> FailureRecord::cause() const {
  const Lock lock(mutex_);
  const auto first = std::ranges::find_if(incidents_, &Incident::FailsTheJob);
  return first == incidents_.end() ? std::nullopt : std::optional((*first)->failure);
}

void FailureRecord::Throw(Incident& incident) {
  incident.thrown = true;
  NoteTold();
  incident.failure.Throw();
}

void FailureRecord::NoteTold() {
  bool is_news = false;
  Lock lock(mutex_);
  for (const std::shared_ptr<Incident>& incident : incidents_) {
    is_news |= !incident->told.exchange(true);
  }
  if (!is_news) return;  // A program that is given one error again and again gets no more time.
  told_at_ = RunningTime();
  lock.unlock();
  subscriber_.told(GetContext().grace);
}

std::optional<Seconds> FailureRecord::told_at() const {
  const Lock lock(mutex_);
  return told_at_;
}

void FailureRecord::LogUntold(Seconds age) {
  for (const std::shared_ptr<Incident>& incident : incidents()) {
    if (!incident->cut_short || incident->told || incident->failure.printed) continue;
    if (RunningTime() - incident->at >= age && !incident->logged.exchange(true)) {
      Log(incident->failure.text);
    }
  }
}

void FailureRecord::HoldUntil(Seconds time) {
  const Lock lock(mutex_);
  held_until_ = std::max(held_until_, time);
}

Seconds FailureRecord::held_until() const {
  const Lock lock(mutex_);
  return held_until_;
}

Seconds FailureRecord::EndOfGrace(Seconds since) const {
  const Seconds grace = GetContext().grace;
  const Lock lock(mutex_);
  return std::max(std::max(since, told_at_.value_or(since)) + grace + kHoldMargin, held_until_);
}

std::shared_ptr<FailureRecord::Stall> FailureRecord::BeginStall(std::string reason) {
  std::shared_ptr<Stall> stall(new Stall{std::move(reason), RunningTime()});
  const Lock lock(mutex_);
  std::erase_if(stalls_, std::mem_fn(&std::weak_ptr<Stall>::expired));
  stalls_.push_back(stall);
  return stall;
}

void FailureRecord::CheckForStuck(int rank) {
  constexpr Seconds kUsualStall(5);
  Lock lock(mutex_);
  const std::vector<std::weak_ptr<Stall>> stalls = stalls_;
  lock.unlock();
  const Seconds now = RunningTime();

  bool stalled = false;
  for (const std::weak_ptr<Stall>& entry : stalls) {
    const std::shared_ptr<Stall> stall = entry.lock();
    stalled |= stall != nullptr;
    if (!stall || now - stall->since < kUsualStall) continue;
    if (!stall->logged.exchange(true)) Log(Message("on rank {}, {}", rank, stall->reason));
    if (now > EndOfGrace(stall->since)) subscriber_.stuck(stall->reason);
  }
  // A program that is blocked outside Rankwise, perhaps behind the very call that failed, will
  // never make the call that would throw.
  for (const std::shared_ptr<Incident>& incident : incidents()) {
    if (stalled || !incident->cut_short || incident->told || now <= EndOfGrace(incident->at))
      continue;
    subscriber_.stuck(fmt::format("rank {} has made no call that could throw this error", rank));
  }
}

}  // namespace rankwise::internal
