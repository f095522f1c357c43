#include "parallel/gpu/call_order.h"

#include <algorithm>
#include <cstdlib>

#include "parallel/gpu/nccl_comm.h"
#include "runtime/cuda/device.h"

namespace rankwise::internal {

bool ReceivesData(std::span<const CallData> calls, int rank) {
  return std::ranges::any_of(calls, [&](const CallData& call) {
    using enum CallKind;
    const CallKind kind = call.signature.kind;
    const bool is_root = call.signature.root == rank;
    if (call.output.size() == 0 || kind == kSend) return false;
    if (kind == kReduce || kind == kGather) return is_root;
    return !is_root;  // A call that has no root gives -1.
  });
}

bool WaitsForPeers(std::span<const CallData> calls, int rank) {
  constexpr int64_t kNcclBufferBytes = 4 << 20;
  return ReceivesData(calls, rank) || std::ranges::any_of(calls, [](const CallData& call) {
           return call.input.bytes() > kNcclBufferBytes;
         });
}

void Marks::Add(Mark mark) {
  constexpr size_t kPruneFrom = 8;
  const auto known = std::ranges::find(marks_, mark.tally, &Mark::tally);
  if (known != marks_.end()) {
    known->number = std::max(known->number, mark.number);
    return;
  }
  if (marks_.size() >= kPruneFrom) std::erase_if(marks_, std::mem_fn(&Mark::passed));
  marks_.push_back(mark);
}

const Mark* Marks::FirstOpen(const Tally* own) const {
  const auto open = std::ranges::find_if(
      marks_, [&](const Mark& mark) { return mark.tally != own && !mark.passed(); });
  return open == marks_.end() ? nullptr : &*open;
}

LaunchOrder FindLaunchOrder() {
  int nccl = 0;
  int driver = 0;
  CheckNccl(ncclGetVersion(&nccl), "ncclGetVersion");
  gpu::Check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  if (nccl < NCCL_VERSION(2, 26, 0) || driver < 12030) return LaunchOrder::kSerial;
  const char* const implicit = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  return implicit != nullptr && std::strtol(implicit, nullptr, 0) != 0 ? LaunchOrder::kImplicit
                                                                       : LaunchOrder::kNone;
}

const char* NoteOn(LaunchOrder order) {
  if (order == LaunchOrder::kSerial) {
    return "\n  This NCCL or driver is too old to overlap calls, so each waits until the process's "
           "earlier ones have ended.";
  }
  if (order == LaunchOrder::kNone)
    return "\n  A call on the GPU also waits for earlier ones on its stream or with the same "
           "memory.";
  return "\n  A call on the GPU also waits for earlier ones on its stream or with the same memory, "
         "and for all earlier ones to start. So two open calls of one group, or with one peer and "
         "direction, hold up all later ones, unless NCCL_LAUNCH_ORDER_IMPLICIT=0.";
}

void CallOrder::Place(const Placed& call, Marks& lane, Marks& before) {
  const Lock lock(mutex_);
  Marks& stream = MarksOf(call.stream);
  const bool is_ordered = is_serial() || (call.launches && order_ == LaunchOrder::kImplicit);
  lane.Add(stream);
  if (is_ordered) lane.Add(next_launch_);
  before = lane;
  if (call.waits_for_peers) lane.Add(call.mark);
  if (is_ordered) next_launch_ = is_serial() ? lane : before;
  if (call.holds_up_stream) stream = lane;
}

void CallOrder::Follow(uint64_t stream, const Marks& marks) {
  const Lock lock(mutex_);
  MarksOf(stream).Add(marks);
}

// Nobody says when a stream is destroyed, so those that follow no open check are forgotten.
Marks& CallOrder::MarksOf(uint64_t stream) {
  if (streams_.size() > prune_at_) {
    std::erase_if(streams_, [](const auto& entry) { return entry.second.FirstOpen() == nullptr; });
    prune_at_ = 2 * streams_.size() + 64;
  }
  return streams_[stream];
}

}  // namespace rankwise::internal
