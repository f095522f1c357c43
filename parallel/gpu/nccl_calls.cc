#include "parallel/gpu/nccl_calls.h"

#include <algorithm>

#include "parallel/gpu/reduction_kernels.h"
#include "runtime/cuda/device.h"

namespace rankwise::internal {
namespace {

// Whether NCCL has a single call for it.
bool IsNative(const Collective& call) { return !call.uneven() && !IsMadeOfTransfers(call); }

}  // namespace

NcclCalls::NcclCalls(std::span<CallData> calls, const NcclComm* comm, int rank, int size,
                     Stream stream)
    : calls_(calls), comm_(comm), rank_(rank), size_(size), stream_(stream) {
  TakeSnapshots(calls, stream);
  if (comm != nullptr) chunks_.Plan(calls, rank, size, stream);
}

void NcclCalls::Issue(ncclResult_t result, std::string_view action) const {
  comm_->Await(result, action);
}

template <class Body>
void NcclCalls::InGroup(const Body& body) const {
  CheckNccl(ncclGroupStart(), "ncclGroupStart");
  try {
    body();
  } catch (...) {
    ncclGroupEnd();  // Discards the group, which would otherwise stay open on this thread.
    throw;
  }
  Issue(ncclGroupEnd(), "ncclGroupEnd");
}

void NcclCalls::Launch() const {
  if (const std::span transfers = TransfersOf(calls_); !transfers.empty())
    LaunchTransfers(transfers);
  if (const std::span collectives = CollectivesOf(calls_); !collectives.empty())
    LaunchCollectives(collectives);
}

void NcclCalls::LaunchTransfers(std::span<const CallData> transfers) const {
  CopyTransfersToSelf(transfers, rank_, stream_);
  if (comm_ == nullptr) return;
  InGroup([&] {
    for (const CallData& call : transfers) {
      const int peer = call.signature.root;
      if (peer == rank_ || call.signature.count == 0) continue;
      if (call.signature.kind == CallKind::kSend) {
        Issue(ncclSend(call.input.data(), call.input.bytes(), ncclUint8, peer, comm_->get(),
                       stream_.handle()),
              "ncclSend");
      } else {
        Issue(ncclRecv(call.output.data(), call.output.bytes(), ncclUint8, peer, comm_->get(),
                       stream_.handle()),
              "ncclRecv");
      }
    }
  });
}

// Kernels and copies stay outside NCCL's group, whose own work is enqueued only at its end.
void NcclCalls::LaunchCollectives(std::span<const CallData> calls) const {
  for (const CallData& call : calls) {
    const Collective collective = CollectiveOf(call);
    if (comm_ == nullptr || !(IsNative(collective) || IsReduction(collective.kind))) {
      CopyOwnPart(collective);
    }
  }
  if (comm_ == nullptr) return;
  std::span<const ReductionChunk> chunks = chunks_.all();
  do {
    size_t count = 0;
    while (count < chunks.size() && chunks[count].round == chunks.front().round) ++count;
    LaunchRound(calls, chunks.first(count));
    calls = {};
    chunks = chunks.subspan(count);
  } while (!chunks.empty());
}

// Gives NCCL the chunks, together with those of `calls` that need no kernel.
void NcclCalls::LaunchRound(std::span<const CallData> calls,
                            std::span<const ReductionChunk> chunks) const {
  AgreeOnMarks(chunks);
  for (const ReductionChunk& chunk : chunks) {
    if (chunk.recipe.loads()) LoadValuesOnGpu(chunk, stream_);
  }
  const auto issue_all = [&] {
    for (const CallData& call : calls) {
      const Collective collective = CollectiveOf(call);
      IsReduction(collective.kind) ? IssueDirectReduction(collective) : IssueMove(collective);
    }
    for (const ReductionChunk& chunk : chunks) IssueReduction(chunk.OnValues(), chunk.recipe);
  };
  calls.size() == 1 && IsNative(CollectiveOf(calls.front())) ? issue_all() : InGroup(issue_all);
  for (const ReductionChunk& chunk : chunks) {
    if (chunk.call.output != nullptr) StoreValuesOnGpu(chunk, stream_);
  }
}

// Marks each block that is large on any rank.
void NcclCalls::AgreeOnMarks(std::span<const ReductionChunk> chunks) const {
  const auto has_marks = [](const ReductionChunk& chunk) { return chunk.marks != nullptr; };
  if (std::ranges::none_of(chunks, has_marks)) return;
  for (const ReductionChunk& chunk : chunks) {
    if (has_marks(chunk)) MarkLargeBlocksOnGpu(chunk, stream_);
  }
  InGroup([&] {
    for (const ReductionChunk& chunk : chunks) {
      if (has_marks(chunk)) IssueReduction(chunk.OnMarks(), {DType::kUInt8, ncclMax});
    }
  });
}

void NcclCalls::CopyOwnPart(const Collective& call) const {
  const Piece from = call.SendTo(rank_);
  std::byte* const to = call.output + call.RecvFrom(rank_).offset;
  if (from.bytes == 0 || to == call.input + from.offset) return;
  gpu::Check(cudaMemcpyAsync(to, call.input + from.offset, from.bytes, cudaMemcpyDefault,
                             stream_.handle()),
             "cudaMemcpyAsync");
}

// Data moves as bytes, since NCCL lacks some of our types.
void NcclCalls::IssueMove(const Collective& call) const {
  ncclComm_t comm = comm_->get();
  cudaStream_t stream = stream_.handle();
  const int64_t bytes = call.Whole().bytes;
  if (IsNative(call)) {
    if (bytes == 0) return;
    if (call.kind == CallKind::kAllGather) {
      return Issue(ncclAllGather(call.input, call.output, bytes, ncclUint8, comm, stream),
                   "ncclAllGather");
    }
    const std::byte* const input = rank_ == call.root ? call.input : call.output;
    return Issue(ncclBroadcast(input, call.output, bytes, ncclUint8, call.root, comm, stream),
                 "ncclBroadcast");
  }
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    if (const Piece piece = call.SendTo(peer); piece.bytes > 0) {
      Issue(ncclSend(call.input + piece.offset, piece.bytes, ncclUint8, peer, comm, stream),
            "ncclSend");
    }
    if (const Piece piece = call.RecvFrom(peer); piece.bytes > 0) {
      Issue(ncclRecv(call.output + piece.offset, piece.bytes, ncclUint8, peer, comm, stream),
            "ncclRecv");
    }
  }
}

// Skips a reduction that needs kernels, since its chunks stand for it.
void NcclCalls::IssueDirectReduction(const Collective& call) const {
  const Recipe recipe = Recipe::Of(call);
  if (recipe.method != Recipe::Method::kDirect) return;
  ForEachNativeReduction(call,
                         [&](const NativeReduction& native) { IssueReduction(native, recipe); });
}

void NcclCalls::IssueReduction(const NativeReduction& call, const Recipe& recipe) const {
  ncclComm_t comm = comm_->get();
  cudaStream_t stream = stream_.handle();
  const ncclDataType_t type = NcclTypeOf(recipe.dtype);
  const auto [kind, root, input, output, count] = call;
  if (kind == CallKind::kAllReduce) {
    Issue(ncclAllReduce(input, output, count, type, recipe.op, comm, stream), "ncclAllReduce");
  } else if (kind == CallKind::kReduce) {
    Issue(ncclReduce(input, output, count, type, recipe.op, root, comm, stream), "ncclReduce");
  } else {
    Issue(ncclReduceScatter(input, output, count, type, recipe.op, comm, stream),
          "ncclReduceScatter");
  }
}

}  // namespace rankwise::internal
