#include "parallel/health/group_status.h"

#include <fmt/format.h>

#include "context/log.h"
#include "parallel/health/health.h"

namespace rankwise::internal {

std::string Describe(const Creation& creation) {
  constexpr size_t kMaxListed = 16;
  const std::span listed =
      std::span(creation.ranks).first(std::min(creation.ranks.size(), kMaxListed));
  std::string options;
  if (creation.overlap_transfers) options += ", overlap_transfers";
  if (creation.host_only) options += ", host_only";
  if (creation.ctas.least > 0) options += fmt::format(", min_ctas {}", creation.ctas.least);
  if (creation.ctas.most > 0) options += fmt::format(", max_ctas {}", creation.ctas.most);
  return fmt::format("NewGroup(\"{}\", {{{}{}}}{})", creation.name, fmt::join(listed, ", "),
                     listed.size() < creation.ranks.size()
                         ? fmt::format(", ... {} in all", creation.ranks.size())
                         : "",
                     options);
}

GroupStatus::GroupStatus(std::shared_ptr<Health> health, uint64_t id, Group members,
                         Ledger::Slot& slot, Seconds timeout, std::shared_ptr<GroupStatus> parent)
    : health_(std::move(health)),
      parent_(std::move(parent)),
      id_(id),
      members_(std::move(members)),
      rank_(*members_.ToGroupRank(health_->rank())),
      ledger_(health_->ledger()),
      slot_(slot),
      timeout_(timeout),
      transfers_(Need::kTypesOfTransfer * members_.size()),
      caller_(std::this_thread::get_id()) {}

void GroupStatus::BeginCall(const Signature& call, CallSite site, Seconds timeout) {
  call_timeout_.store(timeout, std::memory_order_relaxed);
  call_.record.Update(call, site, call_file_);
  ++call_.serial;
  if (call.kind < CallKind::kRecv) CountCollectives(1);
  unpublished_ = true;
}

void GroupStatus::WriteLedger() {
  unpublished_ = false;
  call_.started = CoarseNow();
  slot_.call.Write(call_);
  ledger_.MarkLatest(slot_);
}

void GroupStatus::BeginCreation(const Creation& creation, CallSite site, Seconds timeout) {
  const Lock lock(mutex_);
  creation_ = creation;
  for (const int member : creation.ranks) CountTransfer(member, Need::Type::kSend);
  BeginCall({.kind = CallKind::kNewGroup}, site, timeout);
  PublishCall();
}

void GroupStatus::CountCollectives(int count) {
  collectives_.store(call_.collectives += count, std::memory_order_release);
}

void GroupStatus::SetNeeds(std::vector<Need> needs) {
  slot_.awaited = needs.empty() ? -1 : members_.ToWorldRank(needs.front().peer);
  const Lock lock(mutex_);
  needs_ = std::move(needs);
  needs_serial_ = call_.serial;
}

void GroupStatus::SetGpuWait(std::optional<Wait> wait) {
  const Lock lock(mutex_);
  if (!retired_) slot_.device_call.Write(wait ? wait->call : Ledger::CallEntry());
  gpu_wait_ = std::move(wait);
}

void GroupStatus::SetObstacle(const Obstacle& obstacle) {
  const Lock lock(mutex_);
  obstacle_ = obstacle;
}

std::optional<uint64_t> GroupStatus::GroupAhead() const {
  const Lock lock(mutex_);
  if (!obstacle_ || *obstacle_->passed >= obstacle_->number) return std::nullopt;
  return obstacle_->group;
}

std::optional<Wait> GroupStatus::CpuWait() const {
  const Lock lock(mutex_);
  const std::optional<Ledger::CallEntry> call = retired_ ? std::nullopt : slot_.call.Read();
  if (!call || call->serial <= slot_.ended_serial) return std::nullopt;
  return Wait{.call = *call,
              .timeout = call_timeout_,
              .needs = needs_serial_ == call->serial ? needs_ : std::vector<Need>(),
              .creation = creation_};
}

std::optional<Wait> GroupStatus::OldestWait() const {
  std::optional<Wait> wait = CpuWait();
  const Lock lock(mutex_);
  return !gpu_wait_ || (wait && wait->call.started < gpu_wait_->call.started) ? wait : gpu_wait_;
}

bool GroupStatus::HasMet(int asker, const Need& need) const {
  if (need.type == Need::Type::kCollective) return collectives_ >= need.number;
  const uint32_t count = TransfersWith(asker, need.type);
  return static_cast<int32_t>(count - need.number) >= 0;  // The counts wrap.
}

std::string GroupStatus::Describe(const Wait& wait) const {
  if (!wait.IsCreation()) {
    return fmt::format("{} in group \"{}\"", internal::Describe(wait.call.record), members_.name());
  }
  return fmt::format("{} at {}", internal::Describe(wait.creation), DescribeSite(wait.call.record));
}

const Ledger::Slot& GroupStatus::Retire() {
  const Lock lock(mutex_);
  retired_ = true;
  slot_.device_call.Write({});
  return slot_;
}

void GroupStatus::ThrowClosed() const {
  Throw<RuntimeError>("group \"{}\" has been destroyed, or its job has ended", members_.name());
}

void GroupStatus::ThrowFailure() const { health_->record().Throw(*incident_); }

bool GroupStatus::SetIncident(const std::shared_ptr<Incident>& incident) {
  if (parent_ && !retired_) return parent_->SetIncident(incident);
  const bool is_first = SetOwnIncident(incident);
  Lock lock(mutex_);
  const std::vector<std::weak_ptr<GroupStatus>> twins = twins_;
  lock.unlock();
  for (const std::weak_ptr<GroupStatus>& entry : twins) {
    if (const std::shared_ptr<GroupStatus> twin = entry.lock()) twin->SetOwnIncident(incident_);
  }
  return is_first;
}

bool GroupStatus::SetOwnIncident(const std::shared_ptr<Incident>& incident) {
  const Lock lock(mutex_);
  if (failed_) return false;
  incident_ = incident;
  failed_ = true;
  return true;
}

void GroupStatus::AddTwin(const std::shared_ptr<GroupStatus>& twin) {
  Lock lock(mutex_);
  std::erase_if(twins_, std::mem_fn(&std::weak_ptr<GroupStatus>::expired));
  twins_.push_back(twin);
  lock.unlock();
  if (failed()) twin->SetOwnIncident(incident_);
}

}  // namespace rankwise::internal
