#pragma once

#include <vector>

#include "parallel/cpu/collectives.h"
#include "parallel/cpu/shm/choices.h"
#include "parallel/cpu/shm/neighbours.h"

namespace rankwise::internal {

// Collectives among ranks that share memory. Ranks and roots are positions among the neighbours.
//
// Each rank writes its votes to its own memory, twice buffered, and peers read them. That needs no
// acknowledgement: a rank that has seen everyone's vote v + 1 knows that all have read vote v.
// A large call then goes on in steps, either directly between the ranks' buffers (direct.cc) or
// through staging memory (staged.cc).
class ShmCollectives final : public Collectives {
 public:
  static constexpr int64_t kBallotBytes = 32 << 10;
  static constexpr int64_t kPayloadBytes = 16 << 10;  // What pays off inside a host.
  static constexpr int kMaxNeighbours = 1024;

  struct Control {
    struct alignas(128) Ballot {
      Counter number;
      Vote vote;
      std::byte payload[kBallotBytes];  // Its start shares the counter's cache line.
    };
    Gate::State gate;
    alignas(128) Counter step;
    Ballot ballots[2];
  };

  explicit ShmCollectives(const Neighbours& neighbours);
  ~ShmCollectives() override;

  int64_t InlineBytes(CallKind kind) const override;
  Vote Open(Vote vote, std::span<const std::byte> payload, int64_t stride, Waiter& waiter) override;
  const std::byte* PayloadOf(int member) const override { return BallotOf(member).payload; }
  void Finish() override { PublishStep(); }
  bool RunLarge(Vote vote, const Collective& call, int64_t longest, Waiter& waiter) override;
  void AwaitReaders(Waiter& waiter) override { AwaitStep(waiter); }

 private:
  static constexpr int64_t kStagingBytes = 512 << 10;

  // Sent with the vote on a large call.
  struct Buffers {
    int64_t staging;  // The position of its staging memory.
    Exposed input;
    Exposed output;
    bool by_kernel;  // The first member's choice holds for all.
  };
  enum class Way : uint8_t { kStaged, kReceiversRead, kSendersWrite };

  Control& ControlOf(int member) const {
    return *reinterpret_cast<Control*>(neighbours_.members[member].block);
  }
  Control::Ballot& BallotOf(int member) const { return ControlOf(member).ballots[opened_ % 2]; }
  std::byte* StagingOf(int member) const {
    return neighbours_.At(member, buffers_[member].staging);
  }
  const Neighbour& NeighbourAt(int member) const { return *neighbours_.members[member].neighbour; }
  void PublishStep() { ControlOf(neighbours_.rank).step.Set(neighbours_.self().salt, ++steps_); }
  void AwaitStep(Waiter& waiter) const;

  bool SuitsKernel(const Collective& call) const;
  Way ChooseWay(const Collective& call, bool fits_cache) const;
  bool CanReach(const Collective& call, Way way, bool by_kernel) const;
  void RunDirectly(const Collective& call, Way way);
  void MoveDirectly(const Collective& call, Way way) const;
  void ReduceDirectly(const Collective& call, Way way);

  void SpreadStaged(const Collective& call, int64_t longest, Waiter& waiter);
  void ExchangeStaged(const Collective& call, int64_t longest, Waiter& waiter);
  void ReduceAndSpreadStaged(const Collective& call, Waiter& waiter);

  const Neighbours& neighbours_;
  uint64_t opened_ = 0;
  uint64_t steps_ = 0;
  Arena::Block staging_;
  bool keeps_staging_ = false;
  bool cells_swapped_ = false;
  bool past_cache_ = false;  // For the current call's output.
  Stager stager_;
  Stager payload_stager_;
  KernelChoice rooted_choice_;
  KernelChoice rootless_choice_;
  std::vector<Buffers> buffers_;
  std::vector<const std::byte*> sources_;
  std::vector<std::byte*> destinations_;
};

}  // namespace rankwise::internal
