// No rank is lost inside NCCL, and no later work sees a result that has not been verified.

#include <cuda_runtime_api.h>

#include "tests/faults/scenario.h"
#include "tests/support/user_stream.h"

namespace faults {
namespace {

using namespace std::chrono_literals;
using Body = std::function<void(const Stage&, const rw::Tensor&, rw::ReduceOp)>;

// Runs `reduce` with both operators on all ranks, so that nothing is left to connect, and then with
// different ones. The ranks' GPUs take no notice of that, and compute garbage. Work of the
// program's own follows, which Rankwise knows nothing of.
std::function<void()> WithLaterWork(const Body& reduce) {
  return InJob([=](const Stage& s) {
    const rw::Tensor value = s.Floats(1);
    void* copy = nullptr;
    cudaMallocHost(&copy, sizeof(float));
    for (int i = 0; i < 3; ++i) {
      for (const rw::ReduceOp op : {rw::ReduceOp::kSum, rw::ReduceOp::kProduct})
        reduce(s, value, op);
    }
    rw::Synchronize();
    s.world.Barrier();
    reduce(s, value, s.guilty ? rw::ReduceOp::kProduct : rw::ReduceOp::kSum);
    cudaMemcpyAsync(copy, value.data(), sizeof(float), cudaMemcpyDefault, nullptr);
    Sleep(1);
    if (cudaStreamQuery(nullptr) == cudaSuccess) Say("the later work has run");
  });
}

void Plainly(const Stage& s, const rw::Tensor& value, rw::ReduceOp op) {
  s.world.AllReduce(value, {.op = op});
}

void InAStep(const Stage& s, const rw::Tensor& value, rw::ReduceOp op) {
  static auto& steps = *new std::map<rw::ReduceOp, rw::Step>;
  rw::SetContext({.mode = rw::Mode::kGraph});
  const auto body = [=](rw::Stream stream) {
    s.world.AllReduce(value, {.op = rw::ReduceOp::kSum, .stream = stream});
    s.world.AllReduce(value, {.op = op, .stream = stream});
  };
  steps.try_emplace(op, "reduce", body).first->second();
}

void AllToAllWith(const Stage& s, int64_t from_0_to_3, int64_t expected_by_3) {
  rw::Counts sent(4, 1);
  rw::Counts received(4, 1);
  if (s.rank == 0) sent[3] = from_0_to_3;
  if (s.rank == 3) received[0] = expected_by_3;
  s.job.NewGroup("fresh", {0, 1, 2, 3})
      .AllToAll(s.Floats(3 + sent[3]), s.Floats(3 + received[0]),
                {.recv_counts = received, .send_counts = sent});
  rw::Synchronize();
}

std::function<void()> AfterAStaleVote(
    const std::function<void(const Stage&, const rw::Communicator&)>& first_call) {
  return InJob([=](const Stage& s) {
    if (s.guilty) return;
    const rw::Communicator all = s.job.NewGroup("all", {0, 1, 2}, {.host_only = true});
    const rw::Communicator pair = s.rank < 2 ? s.job.NewGroup("pair", {0, 1}) : all;
    const rw::Communicator other = s.rank != 1 ? s.job.NewGroup("other", {0, 2}) : all;
    const rw::Tensor value = s.Floats(1);
    if (s.rank != 1) {
      for (const rw::ReduceOp op : {rw::ReduceOp::kSum, rw::ReduceOp::kProduct})
        other.AllReduce(value, {.op = op});
      other.Synchronize();
    }
    all.Barrier();
    if (s.rank == 0) other.AllReduceAsync(value);
    if (s.rank != 0) Sleep(s.rank == 2 ? 0.1 : 0.11);
    if (s.rank != 2) {
      try {
        first_call(s, pair);
      } catch (const rw::Error& error) {
        Expect(dynamic_cast<const rw::MismatchError*>(&error) != nullptr,
               "a first call that fails does so with the mismatch");
        throw;
      }
      // On a busy machine that call may be over before rank 2 disagrees. Rank 1 then learns only
      // that rank 0 has left.
      return s.rank == 0 ? other.Synchronize() : pair.Barrier();
    }
    other.AllReduceAsync(value, {.op = rw::ReduceOp::kProduct}).Synchronize();
  });
}

const bool kGpuChecksAdded = Register({
    {.name = "SizeThatNeedsAnotherAlgorithm",
     .settings = kGpu | kGpuHosts,
     .program = InJob([](const Stage& s) {
       s.world.AllReduce(s.Floats(256));
       s.world.AllReduce(s.Floats(s.rank == 0 ? 4 << 20 : 256));
     }),
     .caught = Everyone("MismatchError"),
     .not_printed = {"ending the job"}},
    {.name = "PeerWhoseCountWasZero",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       AllToAllWith(s, 0, 0);
       AllToAllWith(s, 5, 0);
     }),
     .caught = Everyone("MismatchError"),
     .not_printed = {"ending the job"}},
    {.name = "FirstCallThatWasEmpty",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       const rw::Communicator fresh = s.job.NewGroup("fresh", {0, 1, 2, 3});
       fresh.AllReduce(s.Floats(0));
       fresh.AllReduce(s.Floats(s.guilty ? 1 : 0));
       fresh.Synchronize();
     }),
     .caught = Everyone("MismatchError"),
     .not_printed = {"ending the job"}},

    // Rank 0 votes for a first call with rank 1, and then leaves with another group's error. Rank 1
    // comes just after that, and must not follow the vote into NCCL.
    {.name = "VoteOfARankThatHasLeft",
     .settings = kGpu,
     .program = AfterAStaleVote(
         [](const Stage& s, const rw::Communicator& pair) { pair.AllReduce(s.Floats(1)); }),
     .caught = {"MismatchError", "", "MismatchError"},
     .printed = {"rank 1 caught "},
     .not_printed = {"ending the job", "caught TimeoutError", "caught RuntimeError",
                     "caught ValueError"}},
    {.name = "SendOfARankThatHasLeft",
     .settings = kGpu,
     .program = AfterAStaleVote([](const Stage& s, const rw::Communicator& pair) {
       s.rank == 0 ? pair.Send(s.Floats(1), {.peer = 1}) : pair.Recv(s.Floats(1), {.peer = 0});
     }),
     .caught = {"MismatchError", "", "MismatchError"},
     .printed = {"rank 1 caught "},
     .not_printed = {"ending the job", "caught TimeoutError", "caught RuntimeError",
                     "caught ValueError"}},

    {.name = "LaterWorkIsHeld",
     .settings = kGpu | kGpuHosts,
     .program = WithLaterWork(Plainly),
     .caught = Everyone("MismatchError"),
     .not_printed = {"the later work has run"}},
    {.name = "LaterWorkRunsWithoutHolds",
     .settings = kGpu,
     .program = WithLaterWork(Plainly),
     .caught = Everyone("MismatchError"),
     .printed = {"the later work has run"},
     .variables = {{"RANKWISE_HOLD_STREAMS", "0"}}},
    {.name = "LaterWorkIsHeldBehindAWait",
     .settings = kGpu,
     .program = WithLaterWork([](const Stage& s, const rw::Tensor& value, rw::ReduceOp op) {
       s.world.AllReduceAsync(value, {.op = op}).Wait();
     }),
     .caught = Everyone("MismatchError"),
     .not_printed = {"the later work has run"}},
    {.name = "LaterWorkIsHeldBehindAReplay",
     .settings = kGpu,
     .program = WithLaterWork(InAStep),
     .caught = Everyone("MismatchError"),
     .not_printed = {"the later work has run"}},

    {.name = "OneRankCapturesAnewWhileTheOthersReplay",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       const rw::Tensor value = s.Floats(1);
       rw::SetContext({.mode = rw::Mode::kGraph});
       rw::Step step("sum",
                     [&](rw::Stream stream) { s.world.AllReduce(value, {.stream = stream}); });
       for (int i = 0; i < 3; ++i) step();
       if (s.guilty) step.Reset();
       step();
       rw::Synchronize();
     }),
     .caught = Everyone("MismatchError"),
     .printed = {"on GPU, replayed)", "on GPU, captured)"}},

    {.name = "OnlyOneRankPassesRegisteredMemory",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       const rw::Tensor registered = s.world.NewRegisteredTensor({1}, rw::DType::kFloat32);
       s.world.AllReduce(s.guilty ? registered : s.Floats(1));
     }),
     .caught = Everyone("MismatchError"),
     .printed = {"on GPU, registered at place"}},
    {.name = "RanksPassDifferentPartsOfRegisteredMemory",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       const rw::Tensor registered = s.world.NewRegisteredTensor({8}, rw::DType::kFloat32);
       s.world.AllReduce(s.guilty ? registered.Slice(4, 8) : registered.Slice(0, 4));
     }),
     .caught = Everyone("MismatchError")},
    // On such a card NCCL may wait for the host's other ranks in each of these calls.
    {.name = "EveryRegisteredCallIsCheckedFirstFromSm90",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       const rw::Tensor registered = s.world.NewRegisteredTensor({8}, rw::DType::kFloat32);
       s.world.AllReduce(registered);
       if (s.guilty) return Sleep(60);
       s.world.AllReduceAsync(registered, {.timeout = 1s});
       Say("WRONG: it was launched");
     }),
     .caught = AllButRank3("TimeoutError"),
     .variables = {{"SIMULATED_GPU_MAJOR", "9"}}},
    {.name = "RanksDisagreeOnCtas",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       s.job.NewGroup("g", {0, 1, 2, 3}, {.gpu = {.max_ctas = s.guilty ? 2 : 4}});
     }),
     .caught = Everyone("MismatchError"),
     .printed = {"max_ctas 2"}},
    {.name = "CallsOwnTimeoutOnTheGpu",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       s.guilty ? Sleep(60) : s.world.AllReduce(s.Floats(1), {.timeout = 1s});
     }),
     .caught = AllButRank3("TimeoutError"),
     .printed = {"timed out after 1."}},
});

}  // namespace
}  // namespace faults
