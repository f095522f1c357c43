#include "parallel/cpu/cpu_backend.h"

#include <map>
#include <random>

#include "parallel/cpu/reduce.h"
#include "parallel/cpu/shm/shm_pipe.h"
#include "parallel/cpu/tiered_collectives.h"
#include "parallel/health/mismatch_report.h"
#include "runtime/running_time.h"

namespace rankwise::internal {
namespace {

uint64_t NewSalt() {
  thread_local std::mt19937_64 generator = [] {
    std::random_device entropy;
    return std::mt19937_64(uint64_t{entropy()} << 32 | entropy());
  }();
  return generator();
}

}  // namespace

CpuBackend::CpuBackend(std::shared_ptr<CpuFabric> shared_fabric, std::span<const int> members,
                       int rank, bool matches_tags)
    : fabric_(std::move(shared_fabric)),
      rank_(rank),
      size_(static_cast<int>(members.size())),
      tracks_(matches_tags ? kTracks : 1),
      sources_(size_) {
  if (size_ == 1) return;
  CpuFabric& fabric = *fabric_;
  for (int member = 0; member < size_ && fabric.arena; ++member) {
    if (fabric.first_neighbour[members[member]] != fabric.first_neighbour[members[rank]]) continue;
    if (member == rank) neighbours_.rank = neighbours_.size();
    neighbours_.members.push_back({member});
  }
  neighbours_.arena = fabric.arena.get();
  neighbours_.crowded = fabric.crowded;
  if (neighbours_.size() > 1) {
    block_ = fabric.arena->Take(ShmPipe::BlockBytes(neighbours_.size(), tracks_));
    neighbours_.gate = &gate_.emplace(*fabric.arena, *reinterpret_cast<Gate::State*>(block_.data()),
                                      fabric.kernel_copies);
  }
  endpoint_ = {block_.position(), NewSalt(), fabric.tags->TakeBase()};
}

CpuBackend::~CpuBackend() {
  if (abandonment_) {
    block_.Quarantine();
  } else if (size_ > 1) {
    fabric_->tags->ReturnBase(static_cast<int>(endpoint_.tag_base));
  }
}

void CpuBackend::Connect(std::span<const int> members, std::span<const Endpoint> endpoints) {
  if (size_ > 1) ConnectMembers(members, endpoints);
  if (tracks_ > 1) matcher_.emplace(pipes_.get(), rank_, size_);
}

void CpuBackend::ConnectMembers(std::span<const int> members, std::span<const Endpoint> endpoints) {
  for (Neighbours::Member& member : neighbours_.members) {
    const Endpoint& endpoint = endpoints[member.group_rank];
    member.salt = endpoint.salt;
    if (member.group_rank == rank_) {
      if (block_) member.block = block_.data();
    } else {
      member.neighbour = fabric_->neighbours.at(members[member.group_rank]).get();
      member.block = member.neighbour->At(endpoint.block);
    }
  }
  std::vector<Link> links;
  links.reserve(size_);
  for (int member = 0; member < size_; ++member) {
    links.push_back({members[member], static_cast<int>(endpoint_.tag_base),
                     static_cast<int>(endpoints[member].tag_base)});
  }
  pipes_ = std::make_unique<Pipes>(neighbours_, *fabric_->transport, std::move(links), tracks_);
  if (!uses_transport()) {
    collectives_ = std::make_unique<ShmCollectives>(neighbours_);
    return;
  }
  std::map<int, size_t> host_of_first_neighbour;
  std::vector<std::vector<int>> hosts;
  for (int member = 0; member < size_; ++member) {
    const auto [entry, added] =
        host_of_first_neighbour.emplace(fabric_->first_neighbour[members[member]], hosts.size());
    if (added) hosts.emplace_back();
    hosts[entry->second].push_back(member);
  }
  collectives_ = std::make_unique<TieredCollectives>(std::move(hosts), rank_, neighbours_, *pipes_);
}

void CpuBackend::StartTransfers(std::span<const CallData> calls, std::vector<Transfer>& transfers,
                                GroupStatus& group) {
  const bool on_cpu = calls.front().signature.location == Location::kCpu;
  if (on_cpu && !matcher_) CopyTransfersToSelf(calls, rank_, {});
  transfers.clear();
  transfers.reserve(calls.size());
  for (const CallData& call : calls) {
    const int peer = call.signature.root;
    if (peer == rank_ && !matcher_) continue;
    const bool sending = call.signature.kind == CallKind::kSend;
    const ConstTensorView& view = sending ? call.input : call.output;
    transfers.push_back({.peer = peer,
                         .sending = sending,
                         .data = static_cast<std::byte*>(const_cast<void*>(view.data())),
                         .bytes = on_cpu ? view.bytes() : 0,
                         .call = &call,
                         .alone = calls.size() == 1});
    matcher_ ? matcher_->Start(transfers.back(), group)
             : pipes_->StartCounted(transfers.back(), group);
  }
}

void CpuBackend::RunTransfers(std::span<const CallData> calls, Waiter& waiter) {
  StartTransfers(calls, transfers_, waiter.group());
  if (!transfers_.empty()) pipes_->Finish(waiter);
}

void CpuBackend::RunCollective(const CallData& call, Waiter& waiter) {
  const bool on_cpu = call.signature.location == Location::kCpu;
  const Collective collective = Collective::Of(call, rank_, size_);
  const Vote vote(Hash(call.signature));
  if (size_ == 1) {
    if (on_cpu) CopyBytes(collective.output, collective.input, collective.InputBytes());
  } else if (!call.recv_offsets.empty()) {
    if (!uneven_all_to_all_.Run(vote, collective, on_cpu, *collectives_, !uses_transport(), waiter))
      ExplainMismatch(call, waiter);
  } else if (!(on_cpu ? Run(vote, collective, waiter) : Compare(vote, waiter).agreed())) {
    ExplainMismatch(call, waiter);
  }
}

int CpuBackend::CheckAhead(const CallData& call, std::span<const CallData* const> later,
                           Waiter& waiter) {
  const int queued = std::min<int64_t>(std::ssize(later), Vote::kMaxOffer);
  const Vote result = Compare(Vote(Hash(call.signature), queued), waiter);
  if (!result.agreed()) ExplainMismatch(call, waiter);
  if (result.offer == 0) return 0;
  uint64_t hash = 0;
  for (const CallData* next : later.first(result.offer)) hash = Mix(hash, Hash(next->signature));
  return Compare(Vote(hash), waiter).agreed() ? static_cast<int>(result.offer) : 0;
}

Vote CpuBackend::Compare(Vote vote, Waiter& waiter) {
  vote = collectives_->Open(vote, {}, 0, waiter);
  collectives_->Finish();
  return vote;
}

bool CpuBackend::Run(Vote vote, const Collective& call, Waiter& waiter) {
  const int64_t largest = call.LargestInput();
  if (largest > collectives_->InlineBytes(call.kind))
    return collectives_->RunLarge(vote, call, call.LongestPart(), waiter);

  const std::span input(call.input, static_cast<size_t>(call.InputBytes()));
  const bool agreed = collectives_->Open(vote, input, largest, waiter).agreed();
  if (agreed && largest > 0 && call.Receives(rank_)) {
    for (int member = 0; member < size_; ++member) {
      if (!call.Sends(member)) continue;
      sources_[member] =
          (member == rank_ ? call.input : collectives_->PayloadOf(member)) + call.SourceOffset();
      if (IsReduction(call.kind)) continue;
      const Piece piece = call.RecvFrom(member);
      CopyBytes(call.output + piece.offset, sources_[member], piece.bytes);
    }
    if (IsReduction(call.kind)) {
      ReduceOnCpu(call.reduction, sources_, {&call.output, 1}, call.RecvFrom(rank_).bytes);
    }
  }
  collectives_->Finish();
  return agreed;
}

template <class T>
std::vector<T> CpuBackend::AllGather(std::span<const T> own, Waiter& waiter) {
  gathered_.resize(own.size_bytes() * size_);
  std::byte* const own_part = &gathered_[own.size_bytes() * rank_];
  std::memcpy(own_part, own.data(), own.size_bytes());
  Run(Vote(0),
      {.kind = CallKind::kAllGather,
       .rank = rank_,
       .size = size_,
       .count = static_cast<int64_t>(own.size_bytes()),
       .input = own_part,
       .output = gathered_.data()},
      waiter);
  std::vector<T> all(own.size() * size_);
  std::memcpy(static_cast<void*>(all.data()), gathered_.data(), gathered_.size());
  return all;
}

// Every member has seen the mismatch, so all of them are here.
void CpuBackend::ExplainMismatch(const CallData& call, Waiter& waiter) {
  const CallRecord record(call.signature, call.site);
  const std::vector<CallRecord> records = AllGather<CallRecord>({&record, 1}, waiter);
  std::vector<int64_t> tables;
  if (DifferOnlyInTables(records)) {
    Counts own = call.offsets;
    own.insert(own.end(), call.recv_offsets.begin(), call.recv_offsets.end());
    tables = AllGather<int64_t>(own, waiter);
  }
  throw MismatchError(ReportMismatch(waiter.group(), records, tables));
}

void CpuBackend::Close(GroupStatus& group, std::optional<CallSite> site) {
  if (size_ > 1 && site && !group.failed()) {
    group.BeginCall({.kind = CallKind::kDestroyGroup}, *site, group.timeout());
    try {
      Waiter waiter(group, group.health().style());
      collectives_->AwaitReaders(waiter);
      pipes_->AwaitReaders(waiter);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): The group has failed meanwhile.
    }
    group.EndCall();
  }
  if (group.failed()) Abandon({});
}

void CpuBackend::Abandon(std::vector<TensorView> outputs) {
  if (abandonment_) return;
  abandonment_ = {std::move(outputs), RunningTime()};
  if (gate_) gate_->Close();
  // A peer that is sending here cannot take its buffer back until the message has been received.
  for (int tag = 0; tag < kGroupTags && uses_transport(); ++tag) {
    fabric_->transport->Discard(static_cast<int>(endpoint_.tag_base) + tag);
  }
}

bool CpuBackend::HasLetGo(Health& health) {
  // A neighbour that is running finishes a copy well within the first, and what a dead peer has
  // sent arrives within the second.
  constexpr Seconds kWriterGets(0.5);
  constexpr Seconds kLastBytesTake(0.2);
  const Seconds waited = RunningTime() - abandonment_->at;

  const auto is_writing = [&](const Neighbours::Member& member) {
    return member.neighbour != nullptr && member.gate().writing == member.salt &&
           !health.HasDied(member.neighbour->rank());
  };
  if (!abandonment_->outputs.empty() && std::ranges::any_of(neighbours_.members, is_writing)) {
    if (waited < kWriterGets) return false;
    for (const TensorView& output : abandonment_->outputs) {
      fabric_->arena->Unshare(output.data(), output.bytes());
    }
  }
  abandonment_->outputs.clear();

  const auto is_gone = [&](int rank) { return waited > kLastBytesTake && health.HasDied(rank); };
  const bool free = !pipes_ || pipes_->Cancel(is_gone);
  if (free) {
    abandonment_->stall = nullptr;
  } else if (!abandonment_->stall) {
    abandonment_->stall =
        health.record().BeginStall("MPI still holds the buffer of a call that failed");
  }
  return free;
}

}  // namespace rankwise::internal
