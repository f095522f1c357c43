#include "parallel/cpu/tiered_collectives.h"

#include <numeric>

#include "parallel/cpu/reduce.h"

namespace rankwise::internal {
namespace {

// What a host does with its own inputs.
Reduction Partial(Reduction reduction) {
  if (reduction.op == ReduceOp::kAverage) reduction.op = ReduceOp::kSum;
  return reduction;
}

}  // namespace

TieredCollectives::TieredCollectives(std::vector<std::vector<int>> hosts, int rank,
                                     const Neighbours& neighbours, Pipes& pipes)
    : hosts_(std::move(hosts)), local_rank_(neighbours.rank), pipes_(pipes), flat_(pipes) {
  while (!std::ranges::binary_search(hosts_[own_host_], rank)) ++own_host_;
  fewest_on_a_host_ = std::ssize(std::ranges::min(hosts_, {}, &std::vector<int>::size));
  members_before_.push_back(0);
  for (int distance = 0; distance < std::ssize(hosts_); ++distance) {
    members_before_.push_back(members_before_.back() + std::ssize(HostAt(distance)));
  }
  everyone_.resize(members_before_.back());
  std::iota(everyone_.begin(), everyone_.end(), 0);
  position_.resize(size());
  for (int distance = 0, next = 0; distance < std::ssize(hosts_); ++distance) {
    for (const int member : HostAt(distance)) position_[member] = next++;
  }
  if (neighbours.size() > 1) local_.emplace(neighbours);
  if (local_rank_ == 0) {
    outgoing_.emplace(pipes.transport(), sizeof(Vote) + kTableBytes);
    incoming_.emplace(pipes.transport(), sizeof(Vote) + kTableBytes);
  }
}

Vote TieredCollectives::Open(Vote vote, std::span<const std::byte> payload, int64_t stride,
                             Waiter& waiter) {
  stride_ = stride;
  Clock::time_point* const arrival = waiter.TimeArrival(nullptr);  // The host is not everyone.
  if (local_) vote = local_->Open(vote, payload, stride, waiter);
  std::span<const std::byte> gathered;
  if (local_rank_ == 0) {
    std::byte* const table = outgoing_->data() + sizeof(Vote);
    CopyBytes(table, payload.data(), std::ssize(payload));
    for (int other = 1; other < members_before_[1]; ++other) {
      CopyBytes(table + other * stride, local_->PayloadOf(other), stride);
    }
    vote = VoteAmongLeaders(
        vote, [&](int distance) { return members_before_[distance] * stride; }, waiter);
    gathered = {table, static_cast<size_t>(size() * stride)};
  }
  payloads_ = gathered.data();
  waiter.TimeArrival(arrival);
  if (!local_) return waiter.NoteArrival(), vote;
  vote = local_->Open(vote, gathered, size() * stride, waiter);
  payloads_ = local_->PayloadOf(0);
  return vote;
}

// This is Bruck's all-gather. In each round a leader doubles the hosts that it has heard of,
// directly or not. `bytes_before` gives the place of a host's payloads in the table, by its
// distance.
template <class BytesBefore>
Vote TieredCollectives::VoteAmongLeaders(Vote vote, const BytesBefore& bytes_before,
                                         Waiter& waiter) {
  const int hosts = static_cast<int>(hosts_.size());
  for (int known = 1; known < hosts; known *= 2) {
    const int fresh = std::min(known, hosts - known);
    const int from = HostAt(known).front();
    const int to = HostAt(hosts - known).front();
    std::memcpy(outgoing_->data(), &vote, sizeof(vote));
    incoming_->Receive(pipes_.LinkTo(from).From(kVoteTag));
    outgoing_->Send(pipes_.LinkTo(to).To(kVoteTag), sizeof(Vote) + bytes_before(fresh));
    waiter.Until(from, [&] { return incoming_->Done(); });
    waiter.Until(to, [&] { return outgoing_->Done(); });
    Vote theirs;
    std::memcpy(&theirs, incoming_->data(), sizeof(theirs));
    vote.Merge(theirs);
    CopyBytes(outgoing_->data() + sizeof(Vote) + bytes_before(known),
              incoming_->data() + sizeof(Vote), bytes_before(known + fresh) - bytes_before(known));
  }
  return vote;
}

void TieredCollectives::Finish() {
  if (local_) local_->Finish();
}

void TieredCollectives::AwaitReaders(Waiter& waiter) {
  if (local_) local_->AwaitReaders(waiter);
}

bool TieredCollectives::RunLarge(Vote vote, const Collective& call, int64_t /*longest*/,
                                 Waiter& waiter) {
  const bool has_tiers = std::ssize(hosts_) < size();
  // A 16-bit float's partial sum would be rounded, and could overflow.
  const bool reduces_in_tiers = has_tiers && call.kind == CallKind::kAllReduce && call.width() != 2;
  if (reduces_in_tiers && call.Whole().bytes <= std::min(ShmCollectives::kBallotBytes,
                                                         kTableBytes / std::ssize(hosts_))) {
    return AllReduceWithVote(vote, call, waiter);
  }
  const bool agreed = Open(vote, {}, 0, waiter).agreed();
  Finish();
  if (!agreed) return false;
  if (reduces_in_tiers) {
    AllReduceInTiers(call, waiter);
  } else if (has_tiers && call.kind == CallKind::kBroadcast) {
    BroadcastInTiers(call, waiter);
  } else {
    flat_.Run(call, everyone_, waiter);
  }
  return true;
}

// With the very messages of an Open(), which here carry each host's partial result.
bool TieredCollectives::AllReduceWithVote(Vote vote, const Collective& call, Waiter& waiter) {
  const int64_t bytes = call.Whole().bytes;
  const auto payload = [&](const std::byte* data, bool wanted) {
    return std::span(data, wanted ? bytes : 0);
  };
  Clock::time_point* const arrival = waiter.TimeArrival(nullptr);
  if (local_) vote = local_->Open(vote, payload(call.input, local_rank_ > 0), 0, waiter);
  if (local_rank_ == 0) {
    std::byte* const table = outgoing_->data() + sizeof(Vote);
    sources_ = {call.input};
    for (int other = 1; other < members_before_[1]; ++other)
      sources_.push_back(local_->PayloadOf(other));
    local_ ? ReduceOnCpu(Partial(call.reduction), sources_, {&table, 1}, bytes)
           : CopyBytes(table, call.input, bytes);
    vote = VoteAmongLeaders(vote, [&](int distance) { return distance * bytes; }, waiter);
    // In the hosts' own order, so that all get the same bits.
    const int hosts = static_cast<int>(hosts_.size());
    sources_.resize(hosts);
    for (int distance = 0; distance < hosts; ++distance)
      sources_[(own_host_ + distance) % hosts] = table + distance * bytes;
    if (vote.agreed()) ReduceOnCpu(call.reduction, sources_, {&call.output, 1}, bytes);
  }
  waiter.TimeArrival(arrival);
  if (!local_) return waiter.NoteArrival(), vote.agreed();
  vote = local_->Open(vote, payload(call.output, local_rank_ == 0), 0, waiter);
  if (vote.agreed() && local_rank_ > 0) CopyBytes(call.output, local_->PayloadOf(0), bytes);
  Finish();
  return vote.agreed();
}

void TieredCollectives::RunOnHost(Collective call, Waiter& waiter) {
  call.rank = local_rank_;
  call.size = members_before_[1];
  local_->RunLarge(Vote(0), call, call.LongestPart(), waiter);
}

// Each host reduces among itself into as many parts as the smallest host has ranks. The holders of
// each part then reduce it across the hosts.
void TieredCollectives::AllReduceInTiers(const Collective& call, Waiter& waiter) {
  // A message between hosts has a high fixed cost, so a short input stays in one part.
  constexpr int64_t kMinPartBytes = 16 << 10;
  const int parts = std::clamp<int64_t>(call.Whole().bytes / kMinPartBytes, 1, fewest_on_a_host_);
  std::vector<int64_t> offsets(members_before_[1] + 1);
  for (int other = 0; other < std::ssize(offsets); ++other) {
    offsets[other] = Collective::EvenShare(call.Whole(), other, parts).offset / call.width();
  }
  std::byte* const part = call.output + offsets[local_rank_] * call.width();

  Collective within = call;
  within.count = 0;
  within.offsets = offsets;
  within.reduction = Partial(call.reduction);
  if (local_) {
    within.kind = CallKind::kReduceScatter;
    within.output = part;
    RunOnHost(within, waiter);
  }
  if (local_rank_ < parts) {
    std::vector<int> holders;
    holders.reserve(hosts_.size());
    for (const std::vector<int>& host : hosts_) holders.push_back(host[local_rank_]);
    flat_.Run({.kind = CallKind::kAllReduce,
               .reduction = call.reduction,
               .rank = own_host_,
               .size = static_cast<int>(holders.size()),
               .count = offsets[local_rank_ + 1] - offsets[local_rank_],
               .input = local_ ? part : call.input,
               .output = part},
              holders, waiter);
  }
  if (local_) {
    within.kind = CallKind::kAllGather;
    within.input = part;
    within.output = call.output;
    RunOnHost(within, waiter);
  }
}

void TieredCollectives::BroadcastInTiers(const Collective& call, Waiter& waiter) {
  Collective across = call;
  across.rank = own_host_;
  across.size = static_cast<int>(hosts_.size());
  std::vector<int> relays;  // The root for its own host, and the leader for any other.
  for (const std::vector<int>& host : hosts_) {
    const bool has_root = std::ranges::binary_search(host, call.root);
    if (has_root) across.root = static_cast<int>(relays.size());
    relays.push_back(has_root ? call.root : host.front());
  }
  if (relays[own_host_] == call.rank) flat_.Run(across, relays, waiter);
  if (!local_) return;
  Collective within = call;
  within.root = position_[relays[own_host_]];
  within.input = call.output;
  RunOnHost(within, waiter);
}

}  // namespace rankwise::internal
