#include "parallel/health/group_status.h"

#include <fmt/format.h>

#include "parallel/health/health.h"

namespace rankwise::internal {

std::string Describe(const Creation& creation) {
  constexpr size_t kMaxListed = 16;
  const std::span listed =
      std::span(creation.ranks).first(std::min(creation.ranks.size(), kMaxListed));
  return fmt::format("NewGroup(\"{}\", {{{}{}}}{})", creation.name, fmt::join(listed, ", "),
                     listed.size() < creation.ranks.size()
                         ? fmt::format(", ... {} in all", creation.ranks.size())
                         : "",
                     creation.overlap_transfers ? ", overlap_transfers"
                     : creation.host_only       ? ", host_only"
                                                : "");
}

GroupStatus::GroupStatus(Health& health, uint64_t id, Group members, int rank, Ledger::Slot& slot,
                         Seconds timeout)
    : health_(health),
      id_(id),
      members_(std::move(members)),
      rank_(rank),
      ledger_(health.ledger()),
      slot_(slot),
      timeout_(timeout),
      transfers_(2 * members_.size()),
      caller_(std::this_thread::get_id()) {}

void GroupStatus::BeginCall(const Signature& call, CallSite site) {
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

void GroupStatus::BeginCreation(const Creation& creation, CallSite site) {
  const std::lock_guard lock(mutex_);
  creation_ = creation;
  for (const int member : creation.ranks) CountTransfer(member, /*sending=*/true);
  BeginCall({.kind = CallKind::kNewGroup}, site);
  PublishCall();
}

void GroupStatus::CountCollectives(int count) {
  collectives_.store(call_.collectives += count, std::memory_order_release);
}

std::shared_ptr<GroupState> GroupStatus::state() const {
  const std::lock_guard lock(mutex_);
  return state_.lock();
}

void GroupStatus::set_state(const std::shared_ptr<GroupState>& state) {
  const std::lock_guard lock(mutex_);
  state_ = state;
}

void GroupStatus::SetNeeds(std::vector<Need> needs) {
  slot_.awaited = needs.empty() ? -1 : members_.ToWorldRank(needs.front().peer);
  const std::lock_guard lock(mutex_);
  needs_ = std::move(needs);
  needs_serial_ = call_.serial;
}

void GroupStatus::SetDeviceWait(std::optional<Ledger::CallEntry> call) {
  const std::lock_guard lock(mutex_);
  device_call_ = call;
  if (!retired_) slot_.device_call.Write(call.value_or(Ledger::CallEntry()));
}

std::optional<Wait> GroupStatus::HostWait() const {
  const std::lock_guard lock(mutex_);
  const std::optional<Ledger::CallEntry> call = retired_ ? std::nullopt : slot_.call.Read();
  if (!call || call->serial <= slot_.ended_serial) return std::nullopt;
  return Wait{.call = *call,
              .needs = needs_serial_ == call->serial ? needs_ : std::vector<Need>(),
              .creation = creation_};
}

std::optional<Wait> GroupStatus::OldestWait() const {
  std::optional<Wait> wait = HostWait();
  const std::lock_guard lock(mutex_);
  if (!device_call_ || (wait && wait->call.started < device_call_->started)) return wait;
  return Wait{.call = *device_call_, .on_device = true};
}

bool GroupStatus::HasMet(int asker, const Need& need) const {
  if (need.type == Need::Type::kCollective) return collectives_ >= need.number;
  const uint32_t count = transfers_[2 * asker + (need.type == Need::Type::kSend ? 1 : 0)];
  return static_cast<int32_t>(count - need.number) >= 0;  // The counts wrap.
}

std::string GroupStatus::Describe(const Wait& wait) const {
  if (!wait.IsCreation()) {
    return fmt::format("{} in group \"{}\"", internal::Describe(wait.call.record), members_.name());
  }
  return fmt::format("{} at {}", internal::Describe(wait.creation), DescribeSite(wait.call.record));
}

const Ledger::Slot& GroupStatus::Retire() {
  const std::lock_guard lock(mutex_);
  retired_ = true;
  slot_.device_call.Write({});
  return slot_;
}

bool GroupStatus::SetFailure(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  if (failed_) return false;
  failure_ = failure;
  failed_at_ = Clock::now();
  failed_ = true;
  return true;
}

}  // namespace rankwise::internal
