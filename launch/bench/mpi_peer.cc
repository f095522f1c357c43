#include <climits>

#include "launch/bench/peers.h"
#include "parallel/transport/mpi/mpi_library.h"
#include "parallel/transport/mpi/mpi_symbols.h"

namespace rankwise::launch {
namespace {

namespace mpi = internal::mpi;
using Kind = Workload::Kind;

RW_LOAD_MPI(MPI_Allgather);
RW_LOAD_MPI(MPI_Allgatherv);
RW_LOAD_MPI(MPI_Allreduce);
RW_LOAD_MPI(MPI_Alltoall);
RW_LOAD_MPI(MPI_Alltoallv);
RW_LOAD_MPI(MPI_Barrier);
RW_LOAD_MPI(MPI_Bcast);
RW_LOAD_MPI(MPI_Finalize);
RW_LOAD_MPI(MPI_Gather);
RW_LOAD_MPI(MPI_Gatherv);
RW_LOAD_MPI(MPI_Iallgather);
RW_LOAD_MPI(MPI_Iallgatherv);
RW_LOAD_MPI(MPI_Iallreduce);
RW_LOAD_MPI(MPI_Ialltoall);
RW_LOAD_MPI(MPI_Ialltoallv);
RW_LOAD_MPI(MPI_Ibarrier);
RW_LOAD_MPI(MPI_Ibcast);
RW_LOAD_MPI(MPI_Igather);
RW_LOAD_MPI(MPI_Igatherv);
RW_LOAD_MPI(MPI_Init_thread);
RW_LOAD_MPI(MPI_Irecv);
RW_LOAD_MPI(MPI_Ireduce);
RW_LOAD_MPI(MPI_Ireduce_scatter);
RW_LOAD_MPI(MPI_Ireduce_scatter_block);
RW_LOAD_MPI(MPI_Iscatter);
RW_LOAD_MPI(MPI_Iscatterv);
RW_LOAD_MPI(MPI_Isend);
RW_LOAD_MPI(MPI_Reduce);
RW_LOAD_MPI(MPI_Reduce_scatter);
RW_LOAD_MPI(MPI_Reduce_scatter_block);
RW_LOAD_MPI(MPI_Scatter);
RW_LOAD_MPI(MPI_Scatterv);
RW_LOAD_MPI(MPI_Sendrecv);
RW_LOAD_MPI(MPI_Waitall);

MPI_Datatype TypeOf(DType dtype, bool reduces) {
  MPI_Datatype half = reduces ? MPI_DATATYPE_NULL : MPI_UINT16_T;
  const MPI_Datatype types[] = {reduces ? MPI_DATATYPE_NULL : MPI_UINT8_T,
                                MPI_INT8_T,
                                MPI_INT16_T,
                                MPI_INT32_T,
                                MPI_INT64_T,
                                MPI_UINT8_T,
                                MPI_UINT16_T,
                                MPI_UINT32_T,
                                MPI_UINT64_T,
                                half,
                                half,
                                MPI_FLOAT,
                                MPI_DOUBLE};
  return types[static_cast<int>(dtype)];
}

// Counts and displacements, in elements.
struct Table {
  explicit Table(std::span<const int64_t> offsets) {
    for (size_t i = 1; i < offsets.size(); ++i) {
      counts.push_back(static_cast<int>(offsets[i] - offsets[i - 1]));
      starts.push_back(static_cast<int>(offsets[i - 1]));
    }
  }
  std::vector<int> counts;
  std::vector<int> starts;
};

}  // namespace

PeerCall MpiCall(const Communicator& /*world*/, const Workload& workload) {
  if (!mpi::IsRunning()) return {};
  const internal::Collective call = workload.call();
  const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_OP_NULL};
  MPI_Op op = IsReduction(call.kind) ? ops[static_cast<int>(call.reduction.op)] : MPI_SUM;
  MPI_Datatype type = TypeOf(call.reduction.dtype, IsReduction(call.kind));
  if (op == MPI_OP_NULL || type == MPI_DATATYPE_NULL || workload.bytes() / call.width() > INT_MAX)
    return {};
  const void* const in = workload.in_place() ? MPI_IN_PLACE : call.input;
  void* const out = call.output;
  const auto own = static_cast<int>(call.Part(call.rank).bytes / call.width());
  const int to = workload.to() < 0 ? MPI_PROC_NULL : workload.to();
  const int from = workload.from() < 0 ? MPI_PROC_NULL : workload.from();

  return [=, async = workload.asynchronous(), parts = Table(call.offsets),
          received = Table(call.recv_offsets)] {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    const auto run = [&](auto blocking, auto immediate, auto... arguments) {
      async ? immediate(arguments..., world, &requests[0]) : blocking(arguments..., world);
    };
    const int* const counts = parts.counts.data();
    const int* const starts = parts.starts.data();
    const bool even = !call.uneven();
    switch (call.kind) {
      case Kind::kAllGather:
        even ? run(MPI_Allgather, MPI_Iallgather, in, own, type, out, own, type)
             : run(MPI_Allgatherv, MPI_Iallgatherv, in, own, type, out, counts, starts, type);
        break;
      case Kind::kAllReduce:
        run(MPI_Allreduce, MPI_Iallreduce, in, out, own, type, op);
        break;
      case Kind::kAllToAll:
        even ? run(MPI_Alltoall, MPI_Ialltoall, in, own, type, out, own, type)
             : run(MPI_Alltoallv, MPI_Ialltoallv, in, counts, starts, type, out,
                   received.counts.data(), received.starts.data(), type);
        break;
      case Kind::kBroadcast:
        run(MPI_Bcast, MPI_Ibcast, out, own, type, 0);
        break;
      case Kind::kGather:
        even ? run(MPI_Gather, MPI_Igather, in, own, type, out, own, type, 0)
             : run(MPI_Gatherv, MPI_Igatherv, in, own, type, out, counts, starts, type, 0);
        break;
      case Kind::kReduce:
        run(MPI_Reduce, MPI_Ireduce, in, out, own, type, op, 0);
        break;
      case Kind::kReduceScatter:
        even ? run(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, in, out, own, type, op)
             : run(MPI_Reduce_scatter, MPI_Ireduce_scatter, in, out, counts, type, op);
        break;
      case Kind::kScatter:
        even ? run(MPI_Scatter, MPI_Iscatter, in, own, type, out, own, type, 0)
             : run(MPI_Scatterv, MPI_Iscatterv, in, counts, starts, type, out, own, type, 0);
        break;
      case Kind::kRecv:
      case Kind::kSend:
        if (async) {
          MPI_Irecv(out, own, type, from, 0, world, &requests[0]);
          MPI_Isend(in, own, type, to, 0, world, &requests[1]);
        } else {
          MPI_Sendrecv(in, own, type, to, 0, out, own, type, from, 0, world, MPI_STATUS_IGNORE);
        }
        break;
      default:
        run(MPI_Barrier, MPI_Ibarrier);
    }
    if (async) MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  };
}

void StartMpi(bool with_threads) {
  const std::optional<internal::Launcher> launcher = internal::FindLauncher();
  if ((launcher && !mpi::Knows(*launcher)) || !mpi::Load()) return;
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, with_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
}

void EndMpi() {
  if (mpi::IsRunning()) MPI_Finalize();
}

std::string MpiName() { return mpi::IsRunning() ? mpi::LibraryVersion() : "none"; }

}  // namespace rankwise::launch
