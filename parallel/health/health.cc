#include "parallel/health/health.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "context/log.h"
#include "rankwise/context/context.h"
#include "runtime/running_time.h"

namespace rankwise::internal {

Health::Health(Parts parts)
    : devices_(std::move(parts.devices)),
      ledger_(std::move(parts.ledger)),
      neighbours_(std::move(parts.neighbours)),
      style_(parts.style),
      while_waiting_(std::move(parts.while_waiting)),
      record_(std::move(parts.subscriber)),
      notifier_(std::move(parts.transport)) {}

void Health::WhileWaiting() {
  notifier_.StandInForMonitor();
  if (while_waiting_) while_waiting_();
}

// The margin lets one request do for all ranks that are told at about the same time.
void Health::AskPeersToHold(Seconds told_at) {
  const Seconds now = RunningTime();
  const Seconds needed = told_at + GetContext().grace;
  if (needed <= std::max(now, asked_until_.load()) || !LostRanks().empty()) return;
  asked_until_ = needed + FailureRecord::kHoldMargin;
  notifier_.Announce(everyone(), Hold{(needed + FailureRecord::kHoldMargin - now).count()});
}

void Health::Close() {
  notifier_.Close();
  ledger_->set_phase(Phase::kEnded);
  ledger_->Hide();
  const Lock lock(mutex_);
  groups_.clear();
}

std::vector<int> Health::everyone() const {
  std::vector<int> ranks(devices_.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

std::string Health::Locate(std::span<const int> ranks) const {
  constexpr size_t kMaxNamed = 3;
  std::set<std::string_view> hosts;
  for (const int member : ranks) hosts.insert(devices_.placement(member).host_name);
  return fmt::format("{} on {}", DescribeRanks(ranks),
                     hosts.size() > kMaxNamed ? fmt::format("{} hosts", hosts.size())
                                              : fmt::format("{}", fmt::join(hosts, ", ")));
}

std::string Health::DescribeSelf(std::string_view predicate) const {
  return Message("{} {}\n  rank {}: {}", Locate(rank()), predicate, rank(),
                 DescribeActivity(*ledger_));
}

Seconds Health::Stagger(int rank) {
  return Seconds(0.06) * std::bit_width(static_cast<unsigned>(rank));
}

void Health::RequireRoomForGroup() const {
  Lock lock(mutex_);
  if (!ledger_->full()) return;
  lock.unlock();
  Throw<RuntimeError>("a rank can be in at most {} groups at once", Ledger::kMaxGroups - 1);
}

std::shared_ptr<GroupStatus> Health::Add(uint64_t id, const Group& members, Seconds timeout,
                                         const std::shared_ptr<GroupStatus>& parent) {
  Lock lock(mutex_);
  while (ledger_->full()) {  // Another thread has taken the last slot since the caller's check.
    lock.unlock();
    RequireRoomForGroup();
    lock.lock();
  }
  auto group = std::make_shared<GroupStatus>(
      shared_from_this(), id, members, ledger_->TakeSlot(id, members.name()), timeout, parent);
  if (parent) parent->AddTwin(group);
  for (const auto& [rank, lost] : lost_) {
    if (members.IsInThisGroup(rank)) group->SetIncident(lost.incident);
  }
  return groups_[id] = group;
}

void Health::Retire(GroupStatus& group) {
  // A peer that needs a group that was destroyed longer ago than this waits for its timeout.
  constexpr size_t kRememberedGroups = 256;
  const Lock lock(mutex_);
  if (group.retired()) return;
  ledger_->ReturnSlot(group.Retire());
  retired_.push_back(group.id());
  if (retired_.size() <= kRememberedGroups) return;
  groups_.erase(retired_.front());
  retired_.pop_front();
}

std::shared_ptr<GroupStatus> Health::Find(uint64_t id) const {
  const Lock lock(mutex_);
  const auto entry = groups_.find(id);
  return entry == groups_.end() ? nullptr : entry->second;
}

std::vector<std::shared_ptr<GroupStatus>> Health::LiveGroups() const {
  const Lock lock(mutex_);
  std::vector<std::shared_ptr<GroupStatus>> live;
  for (const auto& [id, group] : groups_) {
    if (!group->retired()) live.push_back(group);
  }
  return live;
}

void Health::Fail(GroupStatus& group, const Failure& failure, std::span<const int> ranks) {
  if (group.failed()) return;
  // The record comes first, so that whoever sees the group fail finds the failure there.
  const std::shared_ptr<Incident> incident = record_.Add(failure, Incident::Scope::kGroup);
  const bool is_first = group.SetIncident(incident);
  // A group that is gone keeps its failure only for the peers that ask.
  if (!is_first || group.retired()) record_.Clear(*incident);
  if (is_first) notifier_.Announce(ranks, GroupFailure{group.id(), failure.ForPeers()});
}

std::shared_ptr<Incident> Health::FailEveryGroup(const Failure& failure) {
  std::shared_ptr<Incident> incident = record_.Add(failure, Incident::Scope::kJob);
  for (const std::shared_ptr<GroupStatus>& group : LiveGroups()) group->SetIncident(incident);
  return incident;
}

void Health::Accept(const GroupFailure& notice) {
  // If the group is still being made here, its first call will probe and be told again.
  if (const std::shared_ptr<GroupStatus> group = Find(notice.group)) Fail(*group, notice.failure);
}

bool Health::FailGroupsOf(int rank, const std::shared_ptr<Incident>& incident) {
  bool awaited = false;
  for (const auto& [id, group] : groups_) {
    awaited |= group->members().IsInThisGroup(rank) && !group->failed() && group->is_awaited();
  }
  for (const auto& [id, group] : groups_) {  // Only now, since a group's twins fail with it.
    if (group->members().IsInThisGroup(rank)) group->SetIncident(incident);
  }
  return awaited;
}

// The request to stay goes out before the acknowledgement, so the sender cannot miss it.
void Health::Accept(const LastCall& notice) {
  const std::shared_ptr<Incident> incident = record_.Add(notice.failure, Incident::Scope::kJob);
  Lock lock(mutex_);
  const bool is_told_now = FailGroupsOf(notice.rank, incident);
  lock.unlock();
  const std::optional<Seconds> told_at = is_told_now ? RunningTime() : record_.told_at();
  if (told_at) AskPeersToHold(*told_at);
}

void Health::Accept(const Loss& loss) {
  notifier_.Forget(loss.rank);
  if (LostRanks().contains(loss.rank)) return;
  const std::shared_ptr<Incident> incident = record_.Add(loss.failure, Incident::Scope::kJob);
  const Lock lock(mutex_);
  lost_.emplace(loss.rank, Lost{incident, loss.died});
  FailGroupsOf(loss.rank, incident);
}

std::set<int> Health::LostRanks() const {
  const Lock lock(mutex_);
  std::set<int> ranks;
  for (const auto& [rank, lost] : lost_) ranks.insert(rank);
  return ranks;
}

bool Health::HasDied(int rank) const {
  const Lock lock(mutex_);
  const auto lost = lost_.find(rank);
  return lost != lost_.end() && lost->second.died;
}

bool Health::CheckForInterrupt() {
  const auto check = interrupt_check.load(std::memory_order_relaxed);
  const std::optional<std::string> reason = check == nullptr ? std::nullopt : check();
  if (!reason) return false;
  FailEveryGroup({Failure::Type::kOther, DescribeSelf(fmt::format("was interrupted ({})", *reason)),
                  /*printed=*/true});
  record_.NoteTold();
  return true;
}

void Health::Depart(std::string how, bool troubled) {
  ledger_->set_phase(troubled || record_.cause() ? Phase::kFailing : Phase::kFinished);
  const Lock lock(mutex_);
  departure_ = {std::move(how), troubled, RunningTime()};
}

std::optional<Health::Departure> Health::departure() const {
  const Lock lock(mutex_);
  return departure_;
}

std::shared_ptr<GroupStatus> Health::GroupThatBlocks(std::thread::id thread) const {
  Lock lock(mutex_);
  const auto entry = blocked_.find(thread);
  if (entry == blocked_.end()) return nullptr;
  const uint64_t id = entry->second;
  lock.unlock();
  if (id != GroupStatus::kNoId) return Find(id);
  // It waits for a stream, which any call on the GPU may hold up, unless that is meant to stay
  // open.
  for (const std::shared_ptr<GroupStatus>& group : LiveGroups()) {
    if (group->has_unchecked_gpu_calls() && (!group->overlaps() || group->is_awaited()))
      return group;
  }
  return nullptr;
}

Failure LocalFailure(const Health& health, std::string_view group, const std::exception& error) {
  return {Failure::Type::kOther,
          Message("{} failed in group \"{}\": {}", health.Locate(health.rank()), group,
                  WithoutPrefix(error.what()))};
}

std::vector<int> RanksInvolved(const GroupStatus& group, const Wait& wait) {
  if (wait.IsCreation()) return wait.creation.ranks;
  const Group& members = group.members();
  const Signature& call = wait.call.record.signature;
  if (!IsTransfer(call.kind) || call.root == kAnyPeer) return members.ranks();
  std::vector<int> ranks;
  std::set<int> peers = {group.rank()};
  for (const Need& need : wait.needs) peers.insert(need.peer);
  if (wait.needs.empty()) peers.insert(call.root);
  ranks.reserve(peers.size());
  for (const int peer : peers) ranks.push_back(members.ToWorldRank(peer));
  return ranks;
}

std::string DescribeActivity(const Ledger& ledger) {
  const std::optional<Ledger::Activity> activity = ledger.CurrentActivity();
  if (!activity) return "no call so far";
  std::string call = Describe(activity->call.record);
  if (activity->group_id != GroupStatus::kCreationId) {
    call += fmt::format(" in group \"{}\"", activity->group);
  }
  if (!activity->in_progress) return "last call: " + call;
  if (activity->awaited < 0) return "in " + call;
  return fmt::format("waiting for rank {} in {}", activity->awaited, call);
}

}  // namespace rankwise::internal
