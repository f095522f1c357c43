// NCCL holds up the host while it connects, and nothing can rescue that thread. So a mismatch in a
// call that connects must be found before NCCL is entered.

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <future>

#include "tests/real_nccl/real_nccl.h"

namespace faults {
namespace {

constexpr int64_t kSmallCount = (1 << 10) / sizeof(float);
constexpr int64_t kLargeCount = (256 << 20) / sizeof(float);

// Rank 0 makes `call` alone, which must not return until the other ranks make theirs.
void ExpectToBlockAlone(const rw::Communicator& world, const std::function<ncclResult_t()>& call) {
  int device = 0;
  cudaGetDevice(&device);
  std::future<ncclResult_t> result =
      std::async(world.rank() == 0 ? std::launch::async : std::launch::deferred, [&] {
        cudaSetDevice(device);
        return call();
      });
  if (result.wait_for(std::chrono::seconds(1)) == std::future_status::timeout) Say("NCCL blocks");
  world.Barrier();
  Expect(result.get() == ncclSuccess, "the call ends once all ranks make it");
}

// The control: without it, the scenarios below might pass on a NCCL that never blocks. Rankwise
// only carries the id and the barriers.
void BlockInRawNccl(const std::function<void(const rw::Communicator&, ncclComm_t, float*)>& body) {
  rw::Job job({.host_only = true});
  ncclUniqueId id = {};
  if (job.rank() == 0) ncclGetUniqueId(&id);
  id = rw::AllGatherValues(job.world(), id).front();
  ncclComm_t comm = nullptr;
  Expect(ncclCommInitRank(&comm, job.size(), id, job.rank()) == ncclSuccess, "NCCL starts");
  void* data = nullptr;
  ncclMemAlloc(&data, kLargeCount * sizeof(float));
  body(job.world(), comm, static_cast<float*>(data));
  Expect(ncclCommDestroy(comm) == ncclSuccess, "NCCL ends");
}

void SumAnotherSize(const rw::Communicator& world, ncclComm_t comm, float* data) {
  const auto sum = [&](int64_t count) {
    return ncclAllReduce(data, data, count, ncclFloat, ncclSum, comm, nullptr);
  };
  sum(kSmallCount);
  // A call that has nothing to connect returns, though no other rank has made it yet.
  if (world.rank() == 0) sum(kSmallCount);
  world.Barrier();
  if (world.rank() != 0) sum(kSmallCount);
  ExpectToBlockAlone(world, [&] { return sum(kLargeCount); });
}

void SendToANewPeer(const rw::Communicator& world, ncclComm_t comm, float* data) {
  ExpectToBlockAlone(world, [&] {
    return world.rank() == 0 ? ncclSend(data, 1, ncclFloat, 1, comm, nullptr)
                             : ncclRecv(data, 1, ncclFloat, 0, comm, nullptr);
  });
}

// Unlike InJob(), this makes no call that would connect before `body` does.
Scenario Mismatching(const std::string& name,
                     const std::function<void(const rw::Communicator&)>& body,
                     const Variables& variables = {}) {
  const auto program = [body] {
    rw::Job job;
    Catching([&] {
      body(job.world());
      job.world().Synchronize();
    });
    job.Close();
    Say(fmt::format("rank {} has torn down", LaunchedRank()));
  };
  return {.name = name,
          .program = program,
          .caught = Everyone("MismatchError"),
          .printed = FromEachRank(4, "has torn down"),
          .variables = variables};
}

void Sum(const rw::Communicator& world, int64_t count) {
  world.AllReduce(rw::Tensor::Empty({count}, rw::DType::kFloat32));
}

// Each rank sends and receives one element, but for what passes from rank 0 to rank 2.
void Exchange(const rw::Communicator& world, int64_t sent, int64_t received) {
  rw::AllToAllOptions options = {.recv_counts = {1, 1, 1, 1}, .send_counts = {1, 1, 1, 1}};
  int64_t inputs = 4;
  int64_t outputs = 4;
  if (world.rank() == 0) inputs = 3 + (options.send_counts[2] = sent);
  if (world.rank() == 2) outputs = 3 + (options.recv_counts[0] = received);
  world.AllToAll(Stage::Floats(inputs), Stage::Floats(outputs), options);
}

// Among this card's peers on one host NCCL always takes a ring. Across hosts, which single-card
// mode poses as, it takes a tree for a small sum and a ring for a large one.
const bool kBlockingAdded = RegisterOnRealNccl({
    {.name = "RawNcclBlocksOnAnotherSize",
     .program = [] { BlockInRawNccl(SumAnotherSize); },
     .succeeds = true,
     .printed_once = {"NCCL blocks"},
     .variables = SingleCard()},
    {.name = "RawNcclBlocksOnANewPeer",
     .program = [] { BlockInRawNccl(SendToANewPeer); },
     .succeeds = true,
     .printed_once = {"NCCL blocks"},
     .ranks = 2},
    Mismatching("MismatchInAConnectedCall",
                [](const rw::Communicator& world) {
                  Sum(world, kSmallCount);
                  world.AllReduce(
                      Stage::Floats(kSmallCount),
                      {.op = world.rank() == 0 ? rw::ReduceOp::kMax : rw::ReduceOp::kSum});
                }),
    Mismatching(
        "MismatchThatChangesTheAlgorithm",
        [](const rw::Communicator& world) {
          Sum(world, kSmallCount);
          world.Synchronize();
          Sum(world, world.rank() == 0 ? kLargeCount : kSmallCount);
        },
        SingleCard()),
    Mismatching("MismatchWithAPeerWhoseCountWasZero",
                [](const rw::Communicator& world) {
                  Exchange(world, 0, 0);
                  world.Synchronize();
                  Exchange(world, 1, 0);
                }),
    Mismatching("MismatchAfterAnEmptyFirstCall",
                [](const rw::Communicator& world) {
                  Sum(world, 0);
                  world.Synchronize();
                  Sum(world, world.rank() == 0 ? kSmallCount : 0);
                }),
});

}  // namespace
}  // namespace faults
