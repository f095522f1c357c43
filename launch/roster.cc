#include "launch/roster.h"

#include <fmt/core.h>
#include <sys/wait.h>

#include <algorithm>

#include "context/option_text.h"
#include "launch/posix.h"
#include "launch/text.h"
#include "runtime/running_time.h"

namespace rankwise::launch {

void Roster::Record(const Report& report) {
  Rank& rank = ranks_.at(report.rank - first_rank_);
  if (report.kind == Report::Kind::kStarted) {
    rank.host = report.text;
    if (++started_ == std::ssize(ranks_)) all_started_at_ = internal::RunningTime();
  } else if (report.kind == Report::Kind::kEnded) {
    rank.state.wait_status = internal::ParseInteger(report.text).value_or(0);
    if (rank.state.Failed() && !failed_at_)
      failed_at_ = rank.state.left_at.value_or(internal::RunningTime());
    if (++ended_ == 1) first_to_end_ = fmt::format("rank {} on {}", report.rank, rank.host);
  } else if (report.kind == Report::Kind::kNote) {
    rank.state.ReadNotes(report.text);
    if (!rank.state.trouble) rank.suspected_at = 0;
  }
  heard_at_[rank.host] = internal::RunningTime();
  const bool suspect = rank.state.trouble || report.kind == Report::Kind::kDying;
  if (blaming_ && suspect && rank.suspected_at == 0) rank.suspected_at = ++suspicions_;
}

bool Roster::IsSilent(const Rank& rank) const {
  if (!all_started_at_ || !SpansHosts()) return false;
  const Seconds since = std::max(heard_at_.at(rank.host), *all_started_at_);
  return internal::RunningTime() - since > kSilentAfter;
}

bool Roster::NoneToWaitFor() const {
  return std::ranges::all_of(
      ranks_, [&](const Rank& rank) { return rank.state.wait_status || IsSilent(rank); });
}

Seconds Roster::EndOfGrace(Seconds grace) const {
  Seconds end{};
  for (const Rank& rank : ranks_) {
    const RankState& state = rank.state;
    if (state.wait_status || !(state.in_job || state.trouble || rank.suspected_at != 0)) continue;
    end = std::max({end, *failed_at_ + grace, state.grace_ends_at});
  }
  return end;
}

const Roster::Rank* Roster::Culprit() const {
  const auto order = [](const Rank& rank) {
    return std::pair(rank.state.trouble == internal::Note::kPeerFailed, rank.suspected_at);
  };
  const Rank* first = nullptr;
  for (const Rank& rank : ranks_) {
    // A rank may catch its exception and exit with 0.
    if (rank.suspected_at == 0 || (rank.state.wait_status && !rank.state.Failed())) continue;
    if (first == nullptr || order(rank) < order(*first)) first = &rank;
  }
  const Rank* killed = first != nullptr ? KilledPeerOf(*first) : nullptr;
  return killed != nullptr ? killed : first;
}

// Open MPI 5 makes a rank exit when its connection to a killed one closes, and the news of that
// exit may be the first to arrive. If `rank` may have ended so, this gives the killed one.
const Roster::Rank* Roster::KilledPeerOf(const Rank& rank) const {
  const auto ended_without_a_note = [](const Rank& other) {
    const RankState& state = other.state;
    return other.suspected_at != 0 && state.in_job && !state.trouble && state.wait_status;
  };
  if (!ended_without_a_note(rank) || WIFSIGNALED(*rank.state.wait_status)) return nullptr;
  for (const Rank& other : ranks_) {
    if (other.host != rank.host && ended_without_a_note(other) &&
        WIFSIGNALED(*other.state.wait_status))
      return &other;
  }
  return nullptr;
}

std::optional<Roster::Verdict> Roster::Blame() const {
  const Rank* culprit = Culprit();
  if (culprit == nullptr) return std::nullopt;
  const RankState& state = culprit->state;
  std::string end = state.wait_status ? DescribeEnd(*state.wait_status) : "had to be killed";
  if (state.wait_status == 0) end += " without ending its Job";
  if (!state.cause.empty()) end += "\n  cause: " + Printable(state.cause);
  const bool is_victim = !is_whole_job_ && state.trouble == internal::Note::kPeerFailed;
  return Verdict{
      fmt::format("rank {} on {} failed {}: it {}", first_rank_ + (culprit - ranks_.data()),
                  culprit->host, is_victim ? "because of another launcher's rank" : "first", end),
      std::max(ShellStatus(state.wait_status.value_or(0)), EXIT_FAILURE)};
}

}  // namespace rankwise::launch
