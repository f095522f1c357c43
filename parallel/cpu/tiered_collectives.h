#pragma once

#include <optional>
#include <vector>

#include "parallel/cpu/collectives.h"
#include "parallel/cpu/flat_collectives.h"
#include "parallel/cpu/shm/shm_collectives.h"

namespace rankwise::internal {

// Collectives of a group that spans hosts: shared memory within each, the transport between them.
// A rank that shares no memory counts as a host of its own.
class TieredCollectives final : public Collectives {
 public:
  // `hosts` lists each host's members, ascending.
  TieredCollectives(std::vector<std::vector<int>> hosts, int rank, const Neighbours& neighbours,
                    Pipes& pipes);

  int64_t InlineBytes(CallKind /*kind*/) const override {
    const bool shares_memory = std::ssize(hosts_) < size();
    return (shares_memory ? ShmCollectives::kPayloadBytes : kTableBytes) / size();
  }
  Vote Open(Vote vote, std::span<const std::byte> payload, int64_t stride, Waiter& waiter) override;
  const std::byte* PayloadOf(int member) const override {
    return payloads_ + position_[member] * stride_;
  }
  void Finish() override;
  bool RunLarge(Vote vote, const Collective& call, int64_t longest, Waiter& waiter) override;
  void AwaitReaders(Waiter& waiter) override;

 private:
  static constexpr int64_t kTableBytes = 60 << 10;  // What MPI still sends at once over TCP.

  int size() const { return static_cast<int>(everyone_.size()); }
  const std::vector<int>& HostAt(int distance) const {
    return hosts_[(own_host_ + distance) % hosts_.size()];
  }
  template <class BytesBefore>
  Vote VoteAmongLeaders(Vote vote, const BytesBefore& bytes_before, Waiter& waiter);
  bool AllReduceWithVote(Vote vote, const Collective& call, Waiter& waiter);
  void AllReduceInTiers(const Collective& call, Waiter& waiter);
  void BroadcastInTiers(const Collective& call, Waiter& waiter);
  void RunOnHost(Collective call, Waiter& waiter);

  std::vector<std::vector<int>> hosts_;
  std::vector<int> everyone_;
  int own_host_ = 0;
  int local_rank_ = 0;
  int fewest_on_a_host_ = 0;
  // Payloads lie host by host, starting with this rank's own.
  std::vector<int> position_;
  std::vector<int> members_before_;  // By a host's distance from this one.

  Pipes& pipes_;
  FlatCollectives flat_;
  std::optional<ShmCollectives> local_;
  std::optional<OwnedMessage> outgoing_;  // The vote, then the payloads that are known so far.
  std::optional<OwnedMessage> incoming_;
  const std::byte* payloads_ = nullptr;
  int64_t stride_ = 0;
  std::vector<const std::byte*> sources_;
};

}  // namespace rankwise::internal
