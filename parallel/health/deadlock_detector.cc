#include "parallel/health/deadlock_detector.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "context/log.h"
#include "parallel/health/mismatch_report.h"

namespace rankwise::internal {
namespace {

constexpr auto kFirstProbeAfter = std::chrono::milliseconds(200);
constexpr auto kProbeEvery = std::chrono::milliseconds(400);
constexpr size_t kBranchingHops = 2;
constexpr size_t kMaxCycleLines = 12;

// Whether this rank is still in the very call that the asker waits in. Then the asker cannot finish
// before the ranks that this one waits for have arrived.
bool InSameCall(const GroupStatus& group, const Wait& wait, const Probe& probe) {
  if (!wait.IsCreation()) {
    return probe.need.type == Need::Type::kCollective && wait.IsCollective() &&
           wait.call.collectives == probe.need.number;
  }
  return group.SendsTo(probe.asker) == probe.need.number &&
         std::ranges::count(wait.creation.ranks, probe.asker) > 0;
}

}  // namespace

void DeadlockDetector::Watch(const GroupStatus& group, const Wait& wait) {
  const Clock::time_point now = Clock::now();
  if (wait.needs.empty() || now - wait.call.started < kFirstProbeAfter) return;
  Probed& probed = probed_[group.id()];
  if (probed.serial != wait.call.serial) probed = {wait.call.serial, {}, {}};
  if (now - probed.last < kProbeEvery) return;
  probed.last = now;
  Probe probe;
  probe.origin = health_.rank();
  probe.origin_group = group.id();
  probe.origin_serial = wait.call.serial;
  Pass(std::move(probe), group, wait);
}

void DeadlockDetector::Pass(Probe probe, const GroupStatus& group, const Wait& wait) const {
  // Following every need of every rank on the way would multiply the probes.
  const size_t count = probe.visited.size() < kBranchingHops ? wait.needs.size() : 1;
  probe.asker = health_.rank();
  probe.visited.push_back(probe.asker);
  probe.group = group.id();
  probe.on_gpu = wait.call.record.signature.location == Location::kGpu;
  probe.call = group.Describe(wait);
  probe.creation = wait.creation;
  for (const Need& need : std::span(wait.needs).first(count)) {
    probe.need = need;
    health_.notifier().Send(group.members().ToWorldRank(need.peer), probe);
  }
}

void DeadlockDetector::Handle(Probe probe) {
  const std::shared_ptr<GroupStatus> group = health_.Find(probe.group);
  if (!group) return;
  if (group->failed()) {
    return health_.notifier().Send(probe.asker,
                                   GroupFailure{group->id(), group->incident().failure.ForPeers()});
  }
  // Read before the counts: a rank that has left will not add to them.
  std::optional<std::string> departure;
  if (const std::optional<Health::Departure> left = health_.departure()) departure = left->how;
  if (group->retired()) departure = "has destroyed the group";
  const int asker = *group->members().ToGroupRank(probe.asker);
  const bool arrived = group->HasMet(asker, probe.need);
  const bool creates = group->id() == GroupStatus::kCreationId;
  if (creates && !arrived && probe.dispute.empty()) NoteEarlierGroup(probe);
  if (!arrived && departure) {
    return probe.dispute.empty() ? ReportDeparture(*group, probe, *departure)
                                 : SettleDispute(probe);
  }

  const std::shared_ptr<GroupStatus> blocker = arrived ? group : FindBlocker(group, probe);
  const std::optional<Wait> wait = blocker ? blocker->CpuWait() : std::nullopt;
  if (!wait || wait->needs.empty() || arrived != group->HasMet(asker, probe.need)) return;
  if (!arrived) {
    probe.lines.push_back(fmt::format("{} waits for rank {} in {}", health_.Locate(probe.asker),
                                      health_.rank(), probe.call));
  } else if (!InSameCall(*group, *wait, probe)) {
    return;
  } else if (creates && wait->creation != probe.creation) {
    return ReportOtherCreation(*group, *wait, probe);
  }
  if (probe.origin == health_.rank()) {
    if (blocker->id() == probe.origin_group && wait->call.serial == probe.origin_serial &&
        !probe.lines.empty()) {
      ReportCycle(*blocker, *wait, probe);
    }
  } else if (health_.rank() > probe.origin &&
             std::ranges::count(probe.visited, health_.rank()) == 0) {
    Pass(std::move(probe), *blocker, *wait);
  }
}

void DeadlockDetector::ReportDeparture(GroupStatus& group, const Probe& probe,
                                       const std::string& how) const {
  const Failure failure = {Failure::Type::kPeer,
                           health_.DescribeSelf(fmt::format("{}, but rank {} needs it for {}", how,
                                                            probe.asker, probe.call))};
  const bool creates = group.id() == GroupStatus::kCreationId;
  health_.Fail(group, failure, creates ? probe.creation.ranks : group.members().ranks());
}

void DeadlockDetector::ReportOtherCreation(GroupStatus& creations, const Wait& wait,
                                           const Probe& probe) const {
  std::vector<int> ranks = probe.creation.ranks;
  ranks.insert(ranks.end(), wait.creation.ranks.begin(), wait.creation.ranks.end());
  const std::string text = ReportCreationMismatch(health_, probe.asker, probe.call, probe.creation,
                                                  creations.Describe(wait), wait.creation);
  health_.Fail(creations, {Failure::Type::kMismatch, text}, ranks);
}

// This rank may have made the asker's group without it. That is no fault while it may yet destroy
// that group and make another of the same name.
void DeadlockDetector::NoteEarlierGroup(Probe& probe) const {
  for (const std::shared_ptr<GroupStatus>& group : health_.LiveGroups()) {
    if (group->id() == probe.group || group->members().name() != probe.creation.name) continue;
    const Creation own = {probe.creation.name, group->members().ranks()};
    if (own.ranks == probe.creation.ranks) continue;
    probe.disputant = probe.asker;
    probe.dispute = ReportCreationMismatch(health_, probe.asker, probe.call, probe.creation,
                                           Describe(own) + ", made earlier", own);
  }
}

void DeadlockDetector::SettleDispute(const Probe& probe) const {
  health_.notifier().Send(probe.disputant, GroupFailure{GroupStatus::kCreationId,
                                                        {Failure::Type::kMismatch, probe.dispute}});
}

// The group whose current call keeps this rank from making the call that is needed of it.
std::shared_ptr<GroupStatus> DeadlockDetector::FindBlocker(
    const std::shared_ptr<GroupStatus>& needed, Probe& probe) const {
  if (needed->CpuWait() && !needed->overlaps()) return needed;
  std::shared_ptr<GroupStatus> blocker = needed;
  if (!needed->GroupAhead()) {
    const bool is_unmade =
        probe.on_gpu && (!needed->has_unchecked_gpu_calls() || needed->overlaps());
    blocker = is_unmade ? health_.GroupThatHoldsUpGpuCalls() : nullptr;
  }
  if (!blocker) {
    probe.proven = false;
    blocker = health_.GroupThatBlocks(needed->last_caller());
  }
  // A check on the GPU may not have begun, because it is behind another group's.
  std::set<uint64_t> seen;
  while (blocker && seen.insert(blocker->id()).second) {
    // A group that overlaps its transfers shows only one of its calls, and maybe not this one.
    probe.proven &= !blocker->overlaps() && !needed->overlaps();
    const std::optional<uint64_t> ahead = blocker->GroupAhead();
    if (!ahead) break;
    blocker = health_.Find(*ahead);
  }
  return blocker;
}

void DeadlockDetector::ReportCycle(GroupStatus& group, const Wait& wait, const Probe& probe) {
  if (!probe.dispute.empty()) return SettleDispute(probe);
  Probed& probed = probed_[group.id()];
  if (probed.serial != wait.call.serial || !probed.cycle.empty()) return;
  const std::span shown =
      std::span(probe.lines).first(std::min(probe.lines.size(), kMaxCycleLines));
  probed.cycle =
      fmt::format("ranks wait for each other in a cycle\n  {}", fmt::join(shown, "\n  "));
  if (shown.size() < probe.lines.size()) {
    probed.cycle += fmt::format("\n  and {} more", probe.lines.size() - shown.size());
  }
  const Signature& call = wait.call.record.signature;
  const std::string text = Message(
      "{}\n  Make calls in the same order on all ranks{}.{}", probed.cycle,
      IsTransfer(call.kind)
          ? ", and put sends and receives that depend on each other in one SendRecv or Batch"
          : "",
      call.location == Location::kGpu ? health_.gpu_order_note() : "");
  if (!probe.proven) {
    return Log(text + "\n  Unless another thread makes one of these calls, they will time out.");
  }
  Log(text);
  std::vector<int> ranks = RanksInvolved(group, wait);
  health_.Fail(group, {Failure::Type::kMismatch, text, /*printed=*/true}, ranks);
}

std::string DeadlockDetector::CycleOf(const GroupStatus& group, const Wait& wait) const {
  const auto probed = probed_.find(group.id());
  const bool current = probed != probed_.end() && probed->second.serial == wait.call.serial;
  return current ? probed->second.cycle : "";
}

}  // namespace rankwise::internal
