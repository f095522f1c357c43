#include "parallel/gpu/nccl_calls.h"

#include <bit>

#include "parallel/gpu/reduction_kernels.h"
#include "runtime/cuda/device.h"

namespace rankwise::internal {
namespace {

// How a reduction is put to NCCL.
struct Recipe {
  DType dtype;
  ncclRedOp_t op;
  bool loads = false;   // A kernel first turns the elements into values of `dtype`,
  bool stores = false;  // and another turns the result back.
};

Recipe RecipeOf(const Collective& call) {
  const auto [dtype, op, ranks] = call.reduction;
  if (!IsReduction(call.kind)) return {DType::kUInt8, ncclSum};
  if (dtype == DType::kBool) {
    return {DType::kUInt8, op == ReduceOp::kSum || op == ReduceOp::kMax ? ncclMax : ncclMin};
  }
  if (op == ReduceOp::kSum) return {dtype, ncclSum};
  if (op == ReduceOp::kProduct) return {dtype, ncclProd};
  if (op == ReduceOp::kAverage) {
    // NCCL scales each input by 1/n in the element's type. That is exact for a power of two, except
    // that small float16 values would underflow.
    if (std::has_single_bit(static_cast<unsigned>(ranks)) && dtype != DType::kFloat16) {
      return {dtype, ncclAvg};
    }
    return SizeOf(dtype) == 2 ? Recipe{DType::kFloat32, ncclSum, true, true}
                              : Recipe{dtype, ncclSum, false, true};
  }
  const ncclRedOp_t extreme = op == ReduceOp::kMax ? ncclMax : ncclMin;
  if (!IsFloating(dtype)) return {dtype, extreme};
  return {dtype == DType::kFloat64 ? DType::kInt64 : DType::kInt32, extreme, true, true};
}

// Whether NCCL has a single call for it.
bool IsNative(const Collective& call) {
  return !call.uneven() && (IsReduction(call.kind) || call.kind == CallKind::kBroadcast ||
                            call.kind == CallKind::kAllGather);
}

}  // namespace

NcclCalls::NcclCalls(std::span<CallData> calls, const NcclComm* comm, int rank, int size,
                     Stream stream)
    : calls_(calls), comm_(comm), rank_(rank), size_(size), stream_(stream) {
  TakeSnapshots(calls, stream);
  for (size_t i = 0; i < calls.size() && comm != nullptr; ++i) {
    const CallData& call = calls[i];
    const Recipe recipe = RecipeOf(CollectiveOf(call));
    const bool output_has_room = call.output.bytes() == call.input.size() * SizeOf(recipe.dtype);
    if (!recipe.loads || output_has_room) continue;
    scratch_.resize(calls.size());
    scratch_[i] = Tensor::Empty(Shape::Flat(call.input.size()), recipe.dtype,
                                {.location = Location::kGpu, .stream = stream});
  }
}

// Where a call that loads its elements keeps their values.
std::byte* NcclCalls::ValuesOf(const CallData& call) const {
  const size_t index = &call - calls_.data();
  const bool in_scratch = index < scratch_.size() && scratch_[index].size() > 0;
  return static_cast<std::byte*>(in_scratch ? scratch_[index].data() : call.output.data());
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
    } else if (RecipeOf(collective).loads) {
      LoadValuesOnGpu(collective.reduction, collective.input, ValuesOf(call), call.input.size(),
                      stream_);
    }
  }
  if (comm_ == nullptr) return;
  const auto issue_all = [&] {
    for (const CallData& call : calls) {
      const Collective collective = CollectiveOf(call);
      IsReduction(collective.kind) ? IssueReduction(collective, ValuesOf(call))
                                   : IssueMove(collective);
    }
  };
  calls.size() == 1 && IsNative(CollectiveOf(calls.front())) ? issue_all() : InGroup(issue_all);
  for (const CallData& call : calls) {
    const Collective collective = CollectiveOf(call);
    const Recipe recipe = RecipeOf(collective);
    if (!recipe.stores || call.output.size() == 0) continue;
    const int64_t first = collective.SourceOffset() / collective.width();
    const std::byte* const result =
        recipe.loads ? ValuesOf(call) + first * SizeOf(recipe.dtype) : collective.output;
    StoreValuesOnGpu(collective.reduction, result, collective.output, call.output.size(), stream_);
  }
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

void NcclCalls::IssueReduction(const Collective& call, std::byte* values) const {
  if (call.LargestInput() == 0) return;
  ncclComm_t comm = comm_->get();
  cudaStream_t stream = stream_.handle();
  const Recipe recipe = RecipeOf(call);
  const ncclDataType_t type = NcclTypeOf(recipe.dtype);
  const auto scaled = [&](int64_t offset) { return offset / call.width() * SizeOf(recipe.dtype); };
  const std::byte* const input = recipe.loads ? values : call.input;
  std::byte* const output = recipe.loads ? values + scaled(call.SourceOffset()) : call.output;

  if (call.kind == CallKind::kAllReduce) {
    Issue(ncclAllReduce(input, output, call.count, type, recipe.op, comm, stream), "ncclAllReduce");
  } else if (call.kind == CallKind::kReduce) {
    Issue(ncclReduce(input, output, call.count, type, recipe.op, call.root, comm, stream),
          "ncclReduce");
  } else if (!call.uneven()) {
    Issue(ncclReduceScatter(input, output, call.count, type, recipe.op, comm, stream),
          "ncclReduceScatter");
  } else {
    for (int owner = 0; owner < size_; ++owner) {
      const Piece part = call.Part(owner);
      if (part.bytes == 0) continue;
      Issue(ncclReduce(input + scaled(part.offset), owner == rank_ ? output : nullptr,
                       part.bytes / call.width(), type, recipe.op, owner, comm, stream),
            "ncclReduce");
    }
  }
}

}  // namespace rankwise::internal
