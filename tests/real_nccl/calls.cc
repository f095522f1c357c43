// Programs with no fault in them, from start-up to teardown.

#include <cuda_runtime_api.h>

#include <algorithm>

#include "tests/real_nccl/real_nccl.h"
#include "tests/support/user_stream.h"

namespace faults {
namespace {

void MakeEachKindOfCall(const rw::Communicator& group) {
  const int size = group.size();
  const int rank = group.rank();
  const rw::Tensor part = Stage::Floats(6);
  const rw::Tensor whole = Stage::Floats(int64_t{6} * size);
  const rw::Tensor other = Stage::Floats(whole.size());
  group.AllReduce(part);
  group.AllReduce(rw::Tensor::Zeros({6}, rw::DType::kBFloat16), {.op = rw::ReduceOp::kAverage});
  group.AllReduceAsync(group.NewTensor({1 << 20}, rw::DType::kFloat32)).Wait();
  group.Reduce(part, {.op = rw::ReduceOp::kMax, .root = 1});
  group.Broadcast(part, {.root = 0});
  group.AllGather(part, whole);
  group.ReduceScatter(whole, part);
  group.Gather(part, whole, {.root = 1});
  group.Scatter(whole, part, {.root = 0});
  group.AllToAll(whole, other);
  rw::Counts counts(size, 0);
  counts[0] = 6;
  group.AllGather(part.Slice(0, counts[rank]), whole.Slice(0, 6), {.counts = counts});
  group.SendRecv(whole, other, {.from = (rank + size - 1) % size, .to = (rank + 1) % size});
  if (rank == 0) group.Send(part, {.peer = 1});
  if (rank == 1) group.Recv(part, {.peer = 0});
  group.Barrier();
  group.Synchronize();
}

void MakeGroupsAndDestroyThemInOppositeOrders(rw::Job& job) {
  const rw::Mesh mesh = job.NewMesh({{"dp", 2}, {"tp", 2}});
  std::vector<rw::Communicator> groups = {mesh["dp"], mesh["tp"]};
  if (job.rank() > 0) groups.push_back(job.NewGroup("three", {3, 1, 2}));
  const auto ends = job.Split(job.world(), "ends", job.rank() % 3 == 0 ? 0 : -1, -job.rank());
  Expect(ends.has_value() == (job.rank() % 3 == 0), "only ranks with a colour join");
  if (ends) groups.push_back(*ends);
  for (const rw::Communicator& group : groups) group.AllReduce(Stage::Floats(1));
  if (job.rank() % 2 == 1) std::ranges::reverse(groups);
  for (const rw::Communicator& group : groups) job.DestroyGroup(group);
}

// Eager calls come before the capture, between its replays, and after its graph is gone.
void CaptureAndReplay(const rw::Communicator& world) {
  const UserStream stream(true);
  const rw::Tensor sum = Stage::Floats(6);
  rw::Synchronize();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal);
  world.AllReduce(sum, {.stream = stream});
  world.AllReduceAsync(sum, {.stream = stream}).Wait();
  Expect(cudaStreamEndCapture(stream.get(), &graph) == cudaSuccess, "the capture ends well");
  size_t nodes = 0;
  cudaGraphGetNodes(graph, nullptr, &nodes);
  Expect(nodes >= 2, "the graph holds the calls");
  cudaGraphInstantiate(&executable, graph, 0);
  for (int i = 0; i < 2; ++i) {
    Expect(cudaGraphLaunch(executable, stream.get()) == cudaSuccess, "the graph is launched");
    world.AllReduce(sum, {.stream = stream});
  }
  rw::Synchronize(stream);
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
  world.AllReduce(sum);
}

void ReceiveBeforeSending(rw::Job& job) {
  const rw::Communicator pair = job.NewGroup("pair", {0, 1}, {.overlap_transfers = true});
  const int peer = 1 - pair.rank();
  for (int round = 0; round < 2; ++round) {  // The first one connects.
    const rw::Work received = pair.RecvAsync(Stage::Floats(6), {.peer = peer});
    pair.Send(Stage::Floats(6), {.peer = peer});
    received.Synchronize();
  }
}

// A scenario in which every rank must get to the end of `body`, and then of its job.
Scenario Passing(const std::string& name, int ranks, const std::function<void(rw::Job&)>& body,
                 const Variables& variables = {}) {
  const auto program = [body] {
    rw::Job job;
    Expect(job.location() == rw::Location::kGpu, "tensors are on the card");
    body(job);
    job.Close();
    Say(fmt::format("rank {} is done", LaunchedRank()));
  };
  return {.name = name,
          .program = program,
          .succeeds = true,
          .printed = FromEachRank(ranks, "is done"),
          .variables = variables,
          .ranks = ranks};
}

void UseTheWorld(rw::Job& job) {
  MakeEachKindOfCall(job.world());
  CaptureAndReplay(job.world());
}

const bool kCallsAdded = RegisterOnRealNccl({
    Passing("EachKindOfCallAndACapture", 3, UseTheWorld),
    Passing("GroupsEndInOppositeOrders", 4, MakeGroupsAndDestroyThemInOppositeOrders),
    Passing("BothRanksReceiveBeforeTheySend", 2, ReceiveBeforeSending),
    Passing("SingleCard", 2, UseTheWorld, SingleCard()),
    Passing(
        "SingleCardInAFabric", 2, [](rw::Job& job) { job.world().AllReduce(Stage::Floats(1)); },
        SingleCard({{"SIMULATED_GPU_FABRIC", "1"}})),
});

}  // namespace
}  // namespace faults
