#include "parallel/health/hang_reporter.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "context/log.h"

namespace rankwise::internal {
namespace {

// Higher ranks start later, so that in a large group few start at all.
constexpr Seconds kStagger(0.06);
// Long enough to hear that a lower rank has started too.
constexpr auto kShortestInquiry = std::chrono::milliseconds(150);
constexpr auto kLongestInquiry = std::chrono::milliseconds(700);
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
          .collectives = activity ? activity->call.collectives : 0,
          .in_call = activity && activity->in_progress,
          .text = fmt::format("{}; {}", condition, DescribeActivity(ledger))};
}

bool HasArrived(const RankStatus& status, const Wait& wait) {
  if (wait.on_device) return true;
  if (wait.IsCreation()) return status.in_call;
  return !IsTransfer(wait.call.record.signature.kind) &&
         status.collectives >= wait.call.collectives;
}

}  // namespace

HangReporter::Case& HangReporter::CaseOf(const GroupStatus& group,
                                         const std::optional<Wait>& wait) {
  Case& current = cases_[group.id()];
  const uint64_t key = wait ? wait->key() : 0;
  if (current.key == key) return current;
  if (current.printed && !group.failed()) {
    Log(Message("the overdue call of rank {} has completed, after {:.1f} s", health_.rank(),
                Seconds(Clock::now() - current.started).count()));
  }
  current = {.key = key,
             .started = wait ? wait->call.started : Clock::time_point(),
             .warned = wait && wait->IsCollective() && !wait->on_device &&
                       wait->call.collectives <= current.claimed_collective,
             .inquiry = std::nullopt,
             .claimed_collective = current.claimed_collective};
  return current;
}

void HangReporter::Watch(GroupStatus& group, const std::optional<Wait>& wait, Seconds warn_after) {
  Case& current = CaseOf(group, wait);
  if (!wait) return;
  const Clock::time_point now = Clock::now();
  if (!current.inquiry) {
    const Seconds waited =
        now - wait->call.started - kStagger * std::bit_width(static_cast<unsigned>(group.rank()));
    const bool fatal = waited >= group.timeout();
    if (fatal || (waited >= warn_after && !current.warned))
      current.inquiry = Begin(group, *wait, fatal);
    return;
  }
  const Inquiry& inquiry = *current.inquiry;
  const bool complete =
      std::ranges::all_of(inquiry.ranks, [&](int rank) { return inquiry.answers.contains(rank); });
  if (now - inquiry.begun < (complete ? kShortestInquiry : kLongestInquiry)) return;
  if (inquiry.fatal) {
    health_.FailAndTell(group, {Failure::Type::kTimeout, Report(group, *wait, inquiry)},
                        inquiry.ranks);
  } else if (!current.warned) {
    Log(Report(group, *wait, inquiry));
    current.warned = current.printed = true;
  }
  current.inquiry.reset();
}

HangReporter::Inquiry HangReporter::Begin(const GroupStatus& group, const Wait& wait, bool fatal) {
  Inquiry inquiry = {++inquiries_, fatal, Clock::now(), RanksInvolved(group, wait)};
  const int self = health_.rank();
  inquiry.answers[self] = StatusOf(self, health_.ledger(), group.id());
  const DeviceManager& devices = health_.devices();
  std::set<int> asked;
  for (const int rank : inquiry.ranks) {
    if (rank == self) continue;
    asked.insert(rank);
    if (const auto near = health_.neighbours().find(rank); near != health_.neighbours().end()) {
      inquiry.answers[rank] = StatusOf(rank, *near->second, group.id());
    } else {  // If it is frozen, a neighbour of its own answers for it.
      const std::vector<int>& host = devices.RanksOnHost(devices.placement(rank).host);
      asked.insert(host[(devices.LocalRank(rank) + 1) % host.size()]);
    }
  }
  asked.erase(self);
  const uint64_t collective = wait.IsCollective() ? wait.call.collectives : 0;
  for (const int rank : asked) health_.Send(rank, Query{self, inquiry.id, group.id(), collective});
  return inquiry;
}

void HangReporter::Handle(const Query& query) {
  Answer answer = {query.inquiry, {StatusOf(health_.rank(), health_.ledger(), query.group)}};
  for (const auto& [rank, ledger] : health_.neighbours()) {
    if (ledger->process_state() == ProcessState::kAlive) continue;
    answer.ranks.push_back(StatusOf(rank, *ledger, query.group));
  }
  health_.Send(query.asker, answer);

  const std::shared_ptr<GroupStatus> group = health_.Find(query.group);
  if (!group || group->retired()) return;
  const std::optional<Wait> wait = group->OldestWait();
  Case& current = CaseOf(*group, wait);
  current.claimed_collective = std::max(current.claimed_collective, query.collective);
  const bool same_call =
      wait &&
      (wait->IsCreation() ? std::ranges::count(wait->creation.ranks, query.asker) > 0
                          : wait->IsCollective() && wait->call.collectives == query.collective);
  if (same_call && (!current.inquiry || query.asker < health_.rank())) current.warned = true;
}

void HangReporter::Handle(const Answer& answer) {
  for (auto& [id, current] : cases_) {
    if (!current.inquiry || current.inquiry->id != answer.inquiry) continue;
    for (const RankStatus& status : answer.ranks) current.inquiry->answers[status.rank] = status;
  }
}

std::string HangReporter::Report(const GroupStatus& group, const Wait& wait,
                                 const Inquiry& inquiry) const {
  std::vector<int> waiting;
  std::map<std::string, std::vector<int>> missing;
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
  std::string text =
      Message("{} {} {:.1f} s in {}", health_.Locate(waiting),
              inquiry.fatal ? "timed out after" : "waiting for",
              Seconds(inquiry.begun - wait.call.started).count(), group.Describe(wait));
  if (wait.IsCollective()) text += fmt::format(" (call {})", wait.call.collectives);
  size_t lines = 0;
  for (const auto& [state, ranks] : missing) {
    if (++lines <= kMaxLines) text += fmt::format("\n  {}: {}", health_.Locate(ranks), state);
  }
  if (lines > kMaxLines) text += fmt::format("\n  and {} more", lines - kMaxLines);
  if (wait.on_device) {
    text +=
        "\n  every rank has issued the call, but the GPU has not finished it: earlier work may "
        "be blocking a rank's stream, or NCCL's network may be down";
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
