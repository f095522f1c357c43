#pragma once

#include <span>

#include "parallel/call/collective.h"
#include "parallel/gpu/nccl_comm.h"
#include "parallel/gpu/reduction_chunks.h"

namespace rankwise::internal {

// Whether NCCL has no collective for it, so that it is put as sends and receives.
inline bool IsMadeOfTransfers(const Collective& call) {
  return !IsReduction(call.kind) && (call.uneven() || (call.kind != CallKind::kBroadcast &&
                                                       call.kind != CallKind::kAllGather));
}

// Prepared calls, as NCCL's calls and kernels on one stream, under Rankwise's numeric contract.
// Sums and data movement need neither a kernel nor scratch memory. Which calls NCCL gets, and
// their sizes, depend only on the signatures and tables.
class NcclCalls {
 public:
  // Allocates what the calls need. If that throws, no peer has been involved. `comm` is null in a
  // group of one.
  NcclCalls(std::span<CallData> calls, const NcclComm* comm, int rank, int size, Stream stream);

  void Launch() const;

 private:
  Collective CollectiveOf(const CallData& call) const { return Collective::Of(call, rank_, size_); }
  void LaunchTransfers(std::span<const CallData> transfers) const;
  void LaunchCollectives(std::span<const CallData> calls) const;
  void LaunchRound(std::span<const CallData> calls, std::span<const ReductionChunk> chunks) const;
  void AgreeOnMarks(std::span<const ReductionChunk> chunks) const;
  void CopyOwnPart(const Collective& call) const;
  void IssueMove(const Collective& call) const;
  void IssueDirectReduction(const Collective& call) const;
  void IssueReduction(const NativeReduction& call, const Recipe& recipe) const;
  void Issue(ncclResult_t result, std::string_view action) const;
  template <class Body>
  void InGroup(const Body& body) const;

  std::span<CallData> calls_;
  const NcclComm* comm_;
  int rank_;
  int size_;
  Stream stream_;
  ReductionChunks chunks_;
};

}  // namespace rankwise::internal
