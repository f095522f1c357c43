#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launch/layout.h"
#include "launch/protocol.h"
#include "launch/rank_state.h"

namespace rankwise::launch {

// The ranks of one launch, and which of them failed first.
//
// The first to exit is often not that one: a failing rank stays to tell its peers, and they may be
// quicker to leave. So a rank counts from its first note of failure, and one that failed because of
// a peer comes after all others. No clocks are compared.
class Roster {
 public:
  explicit Roster(const Layout& layout)
      : first_rank_(layout.first_rank),
        is_whole_job_(layout.ranks == layout.size),
        ranks_(layout.ranks) {}

  void Record(const Report& report);
  // Later failures are the launcher's doing.
  void StopBlaming() { blaming_ = false; }

  bool AllStarted() const { return started_ == std::ssize(ranks_); }
  bool SpansHosts() const { return heard_at_.size() > 1; }
  bool AllEnded() const { return ended_ == std::ssize(ranks_); }
  // The same, but for the ranks on hosts that have fallen silent.
  bool NoneToWaitFor() const;
  bool AnyFailed() const { return failed_at_.has_value(); }

  // Once any has failed: until when, by RunningTime(), the ranks that are still running may go on
  // to notice that and save.
  Seconds EndOfGrace(Seconds grace) const;

  struct Verdict {
    std::string text;
    int status;
  };
  std::optional<Verdict> Blame() const;
  // Such as "rank 1 on node2". It is all that is seen of a rank that skips MPI_Finalize.
  const std::string& first_to_end() const { return first_to_end_; }

 private:
  struct Rank {
    RankState state;
    std::string host;
    int64_t suspected_at = 0;  // A position among all suspicions, from 1.
  };
  const Rank* Culprit() const;
  const Rank* KilledPeerOf(const Rank& rank) const;
  bool IsSilent(const Rank& rank) const;

  const int first_rank_;
  const bool is_whole_job_;
  std::map<std::string, Seconds> heard_at_;  // By host, and by RunningTime().
  std::optional<Seconds> all_started_at_;    // The pulse starts then.
  std::vector<Rank> ranks_;
  std::string first_to_end_;
  int started_ = 0;
  int ended_ = 0;
  int64_t suspicions_ = 0;
  std::optional<Seconds> failed_at_;  // When the first to end badly began to leave, or else ended.
  bool blaming_ = true;
};

}  // namespace rankwise::launch
