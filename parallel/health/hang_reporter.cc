#include "parallel/health/hang_reporter.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "context/log.h"
#include "rankwise/context/context.h"
#include "runtime/running_time.h"

namespace rankwise::internal {
namespace {

constexpr size_t kMaxLines = 8;

RankStatus StatusOf(int rank, const Ledger& ledger, uint64_t group) {
  const ProcessState process = ledger.process_state();
  const Phase phase = ledger.phase();
  std::string_view condition = "alive";
  if (phase == Phase::kFinished || phase == Phase::kEnded) condition = "finished";
  if (phase == Phase::kFailing) condition = "failing";
  if (process == ProcessState::kStopped) condition = "frozen (stopped by a signal or a debugger)";
  if (process == ProcessState::kDead) condition = "dead";
  const std::optional<Ledger::Activity> activity = ledger.ActivityIn(group);
  return {.rank = rank,
          .healthy = condition == "alive",
          .left = condition == "finished" || condition == "failing",
          .collectives = activity ? activity->call.collectives : 0,
          .in_call = activity && activity->in_progress,
          .text = fmt::format("{}; {}", condition, DescribeActivity(ledger))};
}

bool HasArrived(const RankStatus& status, const Wait& wait) {
  if (wait.on_gpu) return true;
  if (wait.IsCreation()) return status.in_call;
  return !IsTransfer(wait.call.record.signature.kind) &&
         status.collectives >= wait.call.collectives;
}

}  // namespace

bool HangReporter::Inquiry::IsOver() const {
  // Even with all answers in, it lasts long enough to hear that a lower rank has started one too.
  constexpr Seconds kShortest(0.15);
  constexpr Seconds kLongest(0.7);
  const bool complete =
      std::ranges::all_of(ranks, [&](int rank) { return answers.contains(rank); });
  return RunningTime() - begun >= (complete ? kShortest : kLongest);
}

HangReporter::Case& HangReporter::CaseOf(const GroupStatus& group,
                                         const std::optional<Wait>& wait) {
  Case& current = cases_[group.id()];
  const uint64_t key = wait ? wait->key() : 0;
  if (current.key == key) return current;
  const Seconds now = RunningTime();
  if (current.printed && !group.failed()) {
    Log(Message("the overdue call of rank {} has completed, after {:.1f} s", health_.rank(),
                (now - current.first_seen).count()));
  }
  current = {.key = key,
             .first_seen = now,
             .last_seen = now,
             .warned = wait && wait->IsCollective() && !wait->on_gpu &&
                       wait->call.collectives <= current.claimed_collective,
             .claimed_collective = current.claimed_collective};
  return current;
}

void HangReporter::Watch(GroupStatus& group, const std::optional<Wait>& wait, Seconds warn_after) {
  Case& current = CaseOf(group, wait);
  current.polled |= group.TakePolled();
  if (!wait) return;

  // A call on the GPU holds up its stream, for which the program may be waiting unseen, unless it
  // is an open transfer. The making of a group may be blocked inside NCCL.
  const bool holds_up_stream =
      wait->call.record.signature.location == Location::kGpu && (wait->on_gpu || !group.overlaps());
  const bool awaited = group.is_awaited() || wait->IsCreation() || holds_up_stream;
  const Seconds now = RunningTime();
  const Seconds step = now - std::exchange(current.last_seen, now);
  if (awaited) current.awaited_for += step;

  if (!current.inquiry) {
    // An open transfer may be meant to stay open, so it is worth a warning only once it is wanted.
    const bool wanted = wait->IsCollective() || current.polled;
    const Seconds age = wanted ? now - current.first_seen : current.awaited_for;
    const Seconds stagger = Health::Stagger(group.rank());
    const bool fatal = current.awaited_for - stagger >= wait->timeout || group.has_overdue_waiter();
    if (!fatal && (current.warned || age - stagger < warn_after)) return;
    const Query query = {.group = group.id(),
                         .collective = wait->IsCollective() ? wait->call.collectives : 0};
    current.inquiry =
        Ask(RanksInvolved(group, *wait), query, fatal, fatal ? current.awaited_for : age);
    return;
  }

  const Inquiry& inquiry = *current.inquiry;
  if (!inquiry.IsOver()) return;
  if (inquiry.fatal) {
    health_.Fail(group, {Failure::Type::kTimeout, Report(group, *wait, inquiry)}, inquiry.ranks);
  } else if (!current.warned) {
    Log(Report(group, *wait, inquiry));
    current.warned = current.printed = true;
  }
  current.inquiry.reset();
}

void HangReporter::WatchDeparture(const Health::Departure& departure, Seconds warn_after) {
  Case& current = cases_[GroupStatus::kNoId];
  if (current.warned) return;
  // After a failure, users expect the job to end at once, so they are soon told why it does not.
  const bool failing = departure.troubled || health_.record().cause();
  if (failing) warn_after = std::min(warn_after, Seconds(2));
  if (!current.inquiry) {
    const Seconds waited = RunningTime() - departure.at;
    if (waited - Health::Stagger(health_.rank()) < warn_after) return;
    current.inquiry =
        Ask(health_.everyone(), {.group = GroupStatus::kNoId}, /*fatal=*/false, waited);
  }
  const Inquiry& inquiry = *current.inquiry;
  if (!inquiry.IsOver()) return;
  current.warned = true;

  std::vector<int> left;
  RanksByState missing;
  for (const int rank : inquiry.ranks) {
    const auto answer = inquiry.answers.find(rank);
    if (answer == inquiry.answers.end()) {
      missing["does not answer"].push_back(rank);
    } else {
      (answer->second.left ? left : missing[answer->second.text]).push_back(rank);
    }
  }
  if (missing.empty()) return;
  Log(Message(
      "{} waiting for {:.1f} s at the end of the job{}{}", health_.Locate(left),
      inquiry.waited.count(), Lines(missing),
      failing ? fmt::format("\n  rank {} {}, so the others get {:g} s (`grace`) to save and leave",
                            health_.rank(), departure.how, GetContext().grace.count())
              : ""));
}

HangReporter::Inquiry HangReporter::Ask(std::vector<int> ranks, Query query, bool fatal,
                                        Seconds waited) {
  Inquiry inquiry = {++inquiries_, fatal, RunningTime(), waited, std::move(ranks)};
  const int self = query.asker = health_.rank();
  query.inquiry = inquiry.id;
  inquiry.answers[self] = StatusOf(self, health_.ledger(), query.group);
  const DeviceManager& devices = health_.devices();
  std::set<int> asked;
  for (const int rank : inquiry.ranks) {
    if (rank == self) continue;
    asked.insert(rank);
    if (const auto near = health_.neighbours().find(rank); near != health_.neighbours().end()) {
      inquiry.answers[rank] = StatusOf(rank, *near->second, query.group);
    } else {  // If it is frozen, a neighbour of its own answers for it.
      const std::vector<int>& host = devices.RanksOnHost(devices.placement(rank).host);
      asked.insert(host[(devices.LocalRank(rank) + 1) % host.size()]);
    }
  }
  asked.erase(self);
  for (const int rank : asked) health_.notifier().Send(rank, query);
  return inquiry;
}

void HangReporter::Handle(const Query& query) {
  Answer answer = {query.inquiry, {StatusOf(health_.rank(), health_.ledger(), query.group)}};
  for (const auto& [rank, ledger] : health_.neighbours()) {
    if (ledger->process_state() == ProcessState::kAlive) continue;
    answer.ranks.push_back(StatusOf(rank, *ledger, query.group));
  }
  health_.notifier().Send(query.asker, answer);

  // The asker writes the report, unless this rank has begun one too and is the lower.
  const auto leave_to_asker = [&](Case& current) {
    if (!current.inquiry || query.asker < health_.rank()) current.warned = true;
  };
  if (query.group == GroupStatus::kNoId) return leave_to_asker(cases_[query.group]);

  const std::shared_ptr<GroupStatus> group = health_.Find(query.group);
  if (!group || group->retired()) return;
  const std::optional<Wait> wait = group->OldestWait();
  Case& current = CaseOf(*group, wait);
  current.claimed_collective = std::max(current.claimed_collective, query.collective);
  const bool same_call =
      wait &&
      (wait->IsCreation() ? std::ranges::count(wait->creation.ranks, query.asker) > 0
                          : wait->IsCollective() && wait->call.collectives == query.collective);
  if (same_call) leave_to_asker(current);
}

void HangReporter::Handle(const Answer& answer) {
  for (auto& [id, current] : cases_) {
    if (!current.inquiry || current.inquiry->id != answer.inquiry) continue;
    for (const RankStatus& status : answer.ranks) current.inquiry->answers[status.rank] = status;
  }
}

std::string HangReporter::Lines(const RanksByState& missing) const {
  std::string text;
  size_t lines = 0;
  for (const auto& [state, ranks] : missing) {
    if (++lines <= kMaxLines) text += fmt::format("\n  {}: {}", health_.Locate(ranks), state);
  }
  return lines > kMaxLines ? fmt::format("{}\n  and {} more", text, lines - kMaxLines) : text;
}

std::string HangReporter::Report(const GroupStatus& group, const Wait& wait,
                                 const Inquiry& inquiry) const {
  std::vector<int> waiting;
  RanksByState missing;
  for (const int rank : inquiry.ranks) {
    const auto answer = inquiry.answers.find(rank);
    if (answer == inquiry.answers.end()) {
      missing["does not answer"].push_back(rank);
    } else if (const RankStatus& status = answer->second;
               rank == health_.rank() || (status.healthy && HasArrived(status, wait))) {
      waiting.push_back(rank);
    } else {
      missing[(HasArrived(status, wait) ? "has arrived, but is " : "has not arrived; ") +
              status.text]
          .push_back(rank);
    }
  }
  std::string text = Message("{} {} {:.1f} s in {}", health_.Locate(waiting),
                             inquiry.fatal ? "timed out after" : "waiting for",
                             inquiry.waited.count(), group.Describe(wait));
  if (wait.IsCollective()) text += fmt::format(" (call {})", wait.call.collectives);
  text += Lines(missing);
  if (wait.on_gpu) {
    text +=
        "\n  every rank has issued the call, but the GPU has not finished it: earlier work may "
        "be blocking a rank's stream, ranks may have ordered different groups' calls differently, "
        "or NCCL's network may be down";
    text += health_.gpu_order_note();
  } else if (inquiry.ranks.size() == 1 && IsTransfer(wait.call.record.signature.kind)) {
    text += "\n  the rank is its own peer, and has not made the matching call";
  } else if (missing.empty()) {
    text += "\n  every rank has arrived, but the call does not complete";
    for (const Need& need : std::span(wait.needs).first(std::min(wait.needs.size(), kMaxLines))) {
      text += fmt::format("\n  rank {} waits for {}", health_.rank(),
                          health_.Locate(group.members().ToWorldRank(need.peer)));
    }
  }
  const std::string cycle = detector_.CycleOf(group, wait);
  return cycle.empty() ? text : fmt::format("{}\n{}", text, cycle);
}

}  // namespace rankwise::internal
