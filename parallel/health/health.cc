#include "parallel/health/health.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "context/launcher_notes.h"
#include "context/log.h"
#include "parallel/job/process_exit.h"
#include "parallel/transport/mpi/control_channel.h"

namespace rankwise::internal {
namespace {

// A peer that needs a group that was destroyed longer ago than this waits for its timeout.
constexpr size_t kRememberedGroups = 256;

}  // namespace

Health::Health(const DeviceManager& devices, Ledger& ledger, Neighbours neighbours,
               mpi::ControlChannel* channel, Backoff::Style style)
    : devices_(devices),
      ledger_(ledger),
      neighbours_(std::move(neighbours)),
      channel_(channel),
      style_(style) {}

std::string Health::Locate(std::span<const int> ranks) const {
  constexpr size_t kMaxNamed = 3;
  std::set<std::string_view> hosts;
  for (const int member : ranks) hosts.insert(devices_.placement(member).host_name);
  return fmt::format("{} on {}", DescribeRanks(ranks),
                     hosts.size() > kMaxNamed ? fmt::format("{} hosts", hosts.size())
                                              : fmt::format("{}", fmt::join(hosts, ", ")));
}

std::shared_ptr<GroupStatus> Health::Add(uint64_t id, const Group& members, Seconds timeout) {
  const std::lock_guard lock(mutex_);
  auto group = std::make_shared<GroupStatus>(*this, id, members, *members.ToGroupRank(rank()),
                                             ledger_.TakeSlot(id, members.name()), timeout);
  for (const auto& [lost, failure] : losses_) {
    if (members.IsInThisGroup(lost)) group->SetFailure(failure);
  }
  return groups_[id] = group;
}

void Health::Retire(GroupStatus& group) {
  const std::lock_guard lock(mutex_);
  ledger_.ReturnSlot(group.Retire());
  retired_.push_back(group.id());
  if (retired_.size() <= kRememberedGroups) return;
  groups_.erase(retired_.front());
  retired_.pop_front();
}

std::shared_ptr<GroupStatus> Health::Find(uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto entry = groups_.find(id);
  return entry == groups_.end() ? nullptr : entry->second;
}

std::vector<std::shared_ptr<GroupStatus>> Health::LiveGroups() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<GroupStatus>> live;
  for (const auto& [id, group] : groups_) {
    if (!group->retired()) live.push_back(group);
  }
  return live;
}

void Health::Send(int rank, const Notice& message) const {
  if (channel_ != nullptr) channel_->Post(rank, Encode(message));
}

void Health::Record(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  if (first_failure_) return;
  first_failure_ = failure;
  MarkJobFailed(failure.text);
  TellLauncher(failure.type == Failure::Type::kPeer ? Note::kPeerFailed : Note::kFailed,
               failure.text);
}

void Health::Fail(GroupStatus& group, const Failure& failure) {
  Record(failure);  // First, so that whoever sees the group fail knows that the job has.
  group.SetFailure(failure);
}

void Health::FailAndTell(GroupStatus& group, const Failure& failure, std::span<const int> ranks) {
  Record(failure);
  if (!group.SetFailure(failure)) return;
  const GroupFailure verdict = {group.id(), failure.ForPeers()};
  for (const int member : ranks) {
    if (member != rank()) Send(member, verdict);
  }
}

void Health::Accept(const GroupFailure& verdict) {
  // If the group is still being made here, its first call will probe and be told again.
  const std::shared_ptr<GroupStatus> group = Find(verdict.group);
  group ? Fail(*group, verdict.failure) : Record(verdict.failure);
}

void Health::Accept(const Loss& loss) {
  Record(loss.failure);
  const std::lock_guard lock(mutex_);
  losses_.emplace(loss.rank, loss.failure);
  for (const auto& [id, group] : groups_) {
    if (group->members().IsInThisGroup(loss.rank)) group->SetFailure(loss.failure);
  }
}

void Health::TellEveryone(const Loss& loss) const {
  for (int other = 0; other < devices_.size(); ++other) {
    if (other != rank() && other != loss.rank) Send(other, loss);
  }
}

void Health::CheckForInterrupt() {
  const auto check = interrupt_check.load(std::memory_order_relaxed);
  const std::optional<std::string> reason = check == nullptr ? std::nullopt : check();
  if (!reason) return;
  const Failure failure = {Failure::Type::kOther,
                           Message("{} was interrupted ({})\n  rank {}: {}", Locate(rank()),
                                   *reason, rank(), DescribeActivity(ledger_)),
                           /*printed=*/true};
  Record(failure);
  for (const std::shared_ptr<GroupStatus>& group : LiveGroups()) Fail(*group, failure);
  NoteDelivery();
}

void Health::Deliver(const GroupStatus& group) {
  NoteDelivery();
  group.failure().Throw();
}

std::optional<Failure> Health::first_failure() const {
  const std::lock_guard lock(mutex_);
  return first_failure_;
}

bool Health::heard_of_loss() const {
  const std::lock_guard lock(mutex_);
  return !losses_.empty();
}

void Health::Depart(Phase phase, std::string how) {
  const std::lock_guard lock(mutex_);
  ledger_.set_phase(phase);
  departure_ = std::move(how);
}

std::optional<std::string> Health::departure() const {
  const std::lock_guard lock(mutex_);
  return departure_;
}

std::shared_ptr<GroupStatus> Health::GroupThatBlocks(std::thread::id thread) const {
  std::unique_lock lock(mutex_);
  const auto entry = blocked_.find(thread);
  if (entry == blocked_.end()) return nullptr;
  const uint64_t id = entry->second;
  lock.unlock();
  return id == kNone ? GroupBeingChecked() : Find(id);
}

Health::LongWait::LongWait(Health& health, const GroupStatus* group) : health_(health) {
  const std::lock_guard lock(health.mutex_);
  entry_ =
      health.blocked_.emplace(std::this_thread::get_id(), group == nullptr ? kNone : group->id());
}

Health::LongWait::~LongWait() {
  const std::lock_guard lock(health_.mutex_);
  health_.blocked_.erase(entry_);
}

void Health::LongWait::Tick() const {
  health_.CheckForInterrupt();
  if (health_.channel_ != nullptr) health_.channel_->PumpForMonitor();
}

Failure LocalFailure(const Health& health, std::string_view group, const std::exception& error) {
  return {Failure::Type::kOther,
          Message("{} failed in group \"{}\": {}", health.Locate(health.rank()), group,
                  WithoutPrefix(error.what()))};
}

std::vector<int> RanksInvolved(const GroupStatus& group, const Wait& wait) {
  if (wait.IsCreation()) return wait.creation.ranks;
  const Group& members = group.members();
  if (!IsTransfer(wait.call.record.signature.kind)) return members.ranks();
  std::vector<int> ranks;
  std::set<int> peers = {group.rank()};
  for (const Need& need : wait.needs) peers.insert(need.peer);
  if (wait.needs.empty()) peers.insert(wait.call.record.signature.root);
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
