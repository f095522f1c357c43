#include <fmt/core.h>

#include "launch/bench/peers.h"
#include "parallel/gpu/nccl_comm.h"
#include "rankwise/parallel/interop.h"
#include "runtime/cuda/device.h"

namespace rankwise::launch {
namespace {

using internal::CheckNccl;
using internal::Piece;
using Kind = Workload::Kind;

void SendAndReceive(const Workload& workload, ncclComm_t comm) {
  const internal::Collective& call = workload.call();
  const bool transfers = IsTransfer(call.kind);
  CheckNccl(ncclGroupStart(), "ncclGroupStart");
  for (int peer = 0; peer < call.size; ++peer) {
    if (const Piece piece = call.SendTo(peer);
        piece.bytes > 0 && (!transfers || peer == workload.to())) {
      ncclSend(call.input + piece.offset, piece.bytes, ncclUint8, peer, comm, nullptr);
    }
    if (const Piece piece = call.RecvFrom(peer);
        piece.bytes > 0 && (!transfers || peer == workload.from())) {
      ncclRecv(call.output + piece.offset, piece.bytes, ncclUint8, peer, comm, nullptr);
    }
  }
  CheckNccl(ncclGroupEnd(), "ncclGroupEnd");
}

}  // namespace

PeerCall NcclCall(const Communicator& world, const Workload& workload) {
  ncclComm_t comm = RawNcclComm(world);
  const internal::Collective& call = workload.call();
  const bool reduces = IsReduction(call.kind);
  if (comm == nullptr || call.kind == Kind::kBarrier ||
      (reduces && (call.uneven() || call.reduction.dtype == DType::kBool)))
    return {};
  if (!reduces &&
      (call.uneven() || (call.kind != Kind::kBroadcast && call.kind != Kind::kAllGather))) {
    return [&workload, comm] { SendAndReceive(workload, comm); };
  }
  constexpr ncclRedOp_t kOps[] = {ncclSum, ncclProd, ncclMin, ncclMax, ncclAvg};
  const ncclRedOp_t op = kOps[static_cast<int>(call.reduction.op)];
  const ncclDataType_t type = internal::NcclTypeOf(call.reduction.dtype);
  return [=] {
    const int64_t bytes = call.Whole().bytes;
    const auto issue = [&] {
      switch (call.kind) {
        case Kind::kAllGather:
          return ncclAllGather(call.input, call.output, bytes, ncclUint8, comm, nullptr);
        case Kind::kBroadcast:
          return ncclBroadcast(call.output, call.output, bytes, ncclUint8, 0, comm, nullptr);
        case Kind::kReduce:
          return ncclReduce(call.input, call.output, call.count, type, op, 0, comm, nullptr);
        case Kind::kReduceScatter:
          return ncclReduceScatter(call.input, call.output, call.count, type, op, comm, nullptr);
        default:
          return ncclAllReduce(call.input, call.output, call.count, type, op, comm, nullptr);
      }
    };
    CheckNccl(issue(), "NCCL's own call");
  };
}

std::string NcclName() {
  int version = 0;
  ncclGetVersion(&version);
  return fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

void WaitForGpu() { internal::gpu::Check(cudaStreamSynchronize(nullptr), "cudaStreamSynchronize"); }

}  // namespace rankwise::launch
