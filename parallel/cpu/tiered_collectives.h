#pragma once

#include <optional>
#include <vector>

#include "parallel/cpu/collectives.h"
#include "parallel/cpu/flat_collectives.h"
#include "parallel/cpu/shm/shm_collectives.h"

namespace rankwise::internal {

// Collectives of a group that has several teams: shared memory within each, MPI between them.
// A rank that shares no memory is a team of one.
class TieredCollectives final : public Collectives {
 public:
  // `teams` lists each team's members, ascending.
  TieredCollectives(std::vector<std::vector<int>> teams, int rank, const Team& team,
                    Network& network);

  int64_t InlineBytes(CallKind /*kind*/) const override {
    return ShmCollectives::kPayloadBytes / size();
  }
  Vote Open(Vote vote, std::span<const std::byte> payload, int64_t stride, Waiter& waiter) override;
  const std::byte* PayloadOf(int member) const override {
    return payloads_ + position_[member] * stride_;
  }
  void Finish() override;
  bool RunLarge(Vote vote, const Collective& call, int64_t longest, Waiter& waiter) override;
  void Drain(Waiter& waiter) override;

 private:
  static constexpr int64_t kTableBytes = 60 << 10;  // What MPI still sends at once over TCP.

  int size() const { return static_cast<int>(everyone_.size()); }
  const std::vector<int>& TeamAt(int distance) const {
    return teams_[(own_team_ + distance) % teams_.size()];
  }
  template <class BytesBefore>
  Vote VoteAmongLeaders(Vote vote, const BytesBefore& bytes_before, Waiter& waiter);
  bool AllReduceWithVote(Vote vote, const Collective& call, Waiter& waiter);
  void AllReduceInTiers(const Collective& call, Waiter& waiter);
  void BroadcastInTiers(const Collective& call, Waiter& waiter);
  void RunInTeam(Collective call, Waiter& waiter);

  std::vector<std::vector<int>> teams_;
  std::vector<int> everyone_;
  int own_team_ = 0;
  int team_rank_ = 0;
  int smallest_team_ = 0;
  // Payloads lie team by team, starting with this rank's own.
  std::vector<int> position_;
  std::vector<int> members_before_;  // By a team's distance from this one.

  Network& network_;
  FlatCollectives flat_;
  std::optional<ShmCollectives> local_;
  std::optional<mpi::Message> outgoing_;  // The vote, then the payloads that are known so far.
  std::optional<mpi::Message> incoming_;
  const std::byte* payloads_ = nullptr;
  int64_t stride_ = 0;
  std::vector<const std::byte*> sources_;
};

}  // namespace rankwise::internal
