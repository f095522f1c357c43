#pragma once

#include <vector>

#include "rankwise/parallel/host/collectives.h"
#include "rankwise/parallel/shm/team.h"

namespace rankwise::internal {

// Collectives among ranks that share memory. Ranks and roots are positions in the team.
//
// Each rank writes votes and staged data to its own memory, twice buffered, and peers read them.
// That needs no acknowledgement: a rank that has seen everyone reach step s + 1 knows that they
// have all finished reading step s.
class ShmCollectives final : public Collectives {
 public:
  static constexpr int64_t kPayloadBytes = 16 << 10;
  static constexpr int kMaxTeam = 1024;

  struct Control {
    struct alignas(128) Ballot {
      Counter number;
      Vote vote;
      std::byte payload[kPayloadBytes];  // Its start shares the counter's cache line.
    };
    alignas(128) Counter step;
    Ballot ballots[2];
  };

  explicit ShmCollectives(const Team& team);
  ~ShmCollectives() override;

  int64_t inline_bytes() const override;
  Vote Open(Vote vote, std::span<const std::byte> payload, int64_t stride, Waiter& waiter) override;
  const std::byte* PayloadOf(int member) const override { return BallotOf(member).payload; }
  void Finish() override { PublishStep(); }
  bool RunLarge(Vote vote, const Collective& call, int64_t longest, Waiter& waiter) override;
  void Drain(Waiter& waiter) override;

 private:
  // Offsets in a rank's arena, sent with its vote on a large call.
  struct Buffers {
    int64_t lane;
    int64_t input;
    int64_t output;
  };

  Control& ControlOf(int member) const {
    return *reinterpret_cast<Control*>(team_.mates[member].block);
  }
  Control::Ballot& BallotOf(int member) const { return ControlOf(member).ballots[opened_ % 2]; }
  void PublishStep() { ControlOf(team_.rank).step.Set(team_.self().salt, ++steps_); }
  void AwaitStep(Waiter& waiter) const;

  std::byte* StageOf(int member, int64_t round) const;
  std::byte* InputOf(int member) const;
  std::byte* OutputOf(int member) const;

  // These two reach into communication tensors, and return false if too few ranks passed one.
  bool MoveDirectly(const Collective& call);
  bool ReduceDirectly(const Collective& call);
  void MoveStaged(const Collective& call, int64_t longest, Waiter& waiter);
  void ReduceStaged(const Collective& call, Waiter& waiter);

  const Team& team_;
  uint64_t opened_ = 0;
  uint64_t steps_ = 0;
  Arena::Block lane_;  // The two stages.
  bool keeps_lane_ = false;
  std::vector<Buffers> buffers_;
  std::vector<const std::byte*> sources_;
  std::vector<std::byte*> destinations_;
};

}  // namespace rankwise::internal
