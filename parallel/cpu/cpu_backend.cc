#include "parallel/cpu/cpu_backend.h"

#include <map>
#include <random>

#include "parallel/cpu/reduce.h"
#include "parallel/cpu/shm/shm_pipe.h"
#include "parallel/cpu/tiered_collectives.h"
#include "parallel/health/mismatch_report.h"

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

CpuBackend::CpuBackend(CpuFabric& fabric, std::span<const int> members, int rank)
    : fabric_(fabric), rank_(rank), size_(static_cast<int>(members.size())), sources_(size_) {
  if (size_ == 1) return;
  for (int member = 0; member < size_ && fabric.arena; ++member) {
    if (fabric.island[members[member]] != fabric.island[members[rank]]) continue;
    if (member == rank) neighbours_.rank = neighbours_.size();
    neighbours_.members.push_back({member});
  }
  neighbours_.arena = fabric.arena.get();
  neighbours_.crowded = fabric.crowded;
  if (neighbours_.size() > 1) block_ = fabric.arena->Take(ShmPipe::BlockBytes(neighbours_.size()));
  endpoint_ = {block_.offset(), NewSalt(), fabric.session->TakeTagBase()};
}

CpuBackend::~CpuBackend() {
  if (size_ > 1 && !abandoned_)
    fabric_.session->ReturnTagBase(static_cast<int>(endpoint_.tag_base));
}

void CpuBackend::Connect(std::span<const int> members, std::span<const Endpoint> endpoints) {
  if (size_ == 1) return;
  for (Neighbours::Member& other : neighbours_.members) {
    const Endpoint& endpoint = endpoints[other.group_rank];
    if (other.group_rank != rank_)
      other.neighbour = &fabric_.neighbours.at(members[other.group_rank]);
    other.memory =
        other.neighbour != nullptr ? other.neighbour->arena() : neighbours_.arena->memory().data();
    other.block = other.memory + std::max<int64_t>(endpoint.block, 0);
    other.salt = endpoint.salt;
  }
  std::vector<mpi::Link> links;
  links.reserve(size_);
  for (int member = 0; member < size_; ++member) {
    links.push_back({fabric_.session->data(), members[member], static_cast<int>(endpoint_.tag_base),
                     static_cast<int>(endpoints[member].tag_base)});
  }
  pipes_ = std::make_unique<Pipes>(neighbours_, std::move(links));

  if (uses_mpi()) {
    std::map<int, size_t> team_of_island;
    std::vector<std::vector<int>> hosts;
    for (int member = 0; member < size_; ++member) {
      const auto [entry, added] =
          team_of_island.emplace(fabric_.island[members[member]], hosts.size());
      if (added) hosts.emplace_back();
      hosts[entry->second].push_back(member);
    }
    collectives_ =
        std::make_unique<TieredCollectives>(std::move(hosts), rank_, neighbours_, *pipes_);
  } else {
    auto shared = std::make_unique<ShmCollectives>(neighbours_);
    shared_ = shared.get();
    collectives_ = std::move(shared);
  }
}

void CpuBackend::PostTransfers(std::span<const CallData> calls, std::vector<Transfer>& transfers,
                               GroupStatus& group) {
  const bool on_cpu = calls.front().signature.location == Location::kCpu;
  if (on_cpu) CopyTransfersToSelf(calls, rank_, {});
  transfers.clear();
  transfers.reserve(calls.size());
  for (const CallData& call : calls) {
    const int peer = call.signature.root;
    if (peer == rank_) continue;
    const bool sending = call.signature.kind == CallKind::kSend;
    const ConstTensorView& view = sending ? call.input : call.output;
    transfers.push_back({.peer = peer,
                         .sending = sending,
                         .data = static_cast<std::byte*>(const_cast<void*>(view.data())),
                         .bytes = on_cpu ? view.bytes() : 0,
                         .call = &call,
                         .number = group.CountTransfer(peer, sending),
                         .alone = calls.size() == 1});
    pipes_->Post(transfers.back());
  }
}

void CpuBackend::RunTransfers(std::span<const CallData> calls, Waiter& waiter) {
  PostTransfers(calls, transfers_, waiter.group());
  if (!transfers_.empty()) pipes_->Finish(waiter);
}

void CpuBackend::RunCollective(const CallData& call, Waiter& waiter) {
  const bool on_cpu = call.signature.location == Location::kCpu;
  const Collective collective = Collective::Of(call, rank_, size_);
  const Vote vote(Hash(call.signature));
  if (size_ == 1) {
    if (on_cpu) CopyBytes(collective.output, collective.input, collective.InputBytes());
  } else if (!call.recv_counts.empty()) {
    if (!uneven_all_to_all_.Run(vote, collective, on_cpu, *collectives_, shared_ != nullptr,
                                waiter))
      ExplainMismatch(call, waiter);
  } else if (!(on_cpu ? Run(vote, collective, waiter) : Compare(vote, waiter).agreed())) {
    ExplainMismatch(call, waiter);
  }
}

bool CpuBackend::CanPost(const CallData& call) const {
  const Signature& signature = call.signature;
  if (shared_ == nullptr || signature.location != Location::kCpu) return false;
  if (signature.kind == CallKind::kSend) return call.input.bytes() <= ShmPipe::kInlineBytes;
  if (!HasRoot(signature.kind)) return false;
  const Collective collective = Collective::Of(call, rank_, size_);
  return collective.OnlySends() &&
         collective.LargestInput() <= shared_->InlineBytes(signature.kind);
}

void CpuBackend::Post(CallData& call, GroupStatus& group) {
  if (call.signature.kind == CallKind::kSend) {
    PostTransfers({&call, 1}, transfers_, group);
    transfers_.front().call = &posted_;
  } else {
    const Collective collective = Collective::Of(call, rank_, size_);
    shared_->Post(Vote(Hash(call.signature)),
                  {collective.input, static_cast<size_t>(collective.InputBytes())});
    collective.CopyOwnPart();
  }
  posted_.signature = call.signature;
  posted_.site = call.site;
  posted_.counts = std::move(call.counts);
  has_posted_ = true;
}

void CpuBackend::Conclude(Waiter& waiter) {
  has_posted_ = false;
  if (posted_.signature.kind == CallKind::kSend) return pipes_->Finish(waiter);
  const bool agreed = shared_->Collect(Vote(Hash(posted_.signature)), 0, waiter).agreed();
  shared_->Finish();
  if (!agreed) ExplainMismatch(posted_, waiter);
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

// Empty if the members' votes differ.
template <class T>
std::vector<T> CpuBackend::AllGather(Vote vote, std::span<const T> own, Waiter& waiter) {
  std::vector<T> all(own.size() * size_);
  const Collective gather = {.kind = CallKind::kAllGather,
                             .rank = rank_,
                             .size = size_,
                             .count = static_cast<int64_t>(own.size_bytes()),
                             .input = std::as_bytes(own).data(),
                             .output = std::as_writable_bytes(std::span(all)).data()};
  if (!Run(vote, gather, waiter)) all.clear();
  return all;
}

// Every member has seen the mismatch, so all of them are here.
void CpuBackend::ExplainMismatch(const CallData& call, Waiter& waiter) {
  const CallRecord record(call.signature, call.site);
  const std::vector<CallRecord> records = AllGather<CallRecord>(Vote(0), {&record, 1}, waiter);
  std::vector<int64_t> tables;
  if (DifferOnlyInTables(records)) {
    Counts own = call.counts;
    own.insert(own.end(), call.recv_counts.begin(), call.recv_counts.end());
    tables = AllGather<int64_t>(Vote(0), own, waiter);
  }
  throw MismatchError(ReportMismatch(waiter.group(), records, tables));
}

void CpuBackend::Drain(Waiter& waiter) {
  if (size_ == 1) return;
  collectives_->Drain(waiter);
  pipes_->Drain(waiter);
}

void CpuBackend::Abandon() {
  abandoned_ = true;
  if (fabric_.arena) {
    fabric_.arena->StopReuse();
    fabric_.arena->Withdraw();
  }
  if (pipes_) pipes_->Abandon();
}

}  // namespace rankwise::internal
