// What only happens with CUDA and NCCL.

#include <cuda_runtime_api.h>

#include "tests/faults/scenario.h"
#include "tests/simulated_gpu/gate.h"
#include "tests/support/user_stream.h"

namespace faults {
namespace {

using namespace std::chrono_literals;

// Captures three calls on two groups, and leaves the graph alive for ever.
cudaGraphExec_t Capture(const Stage& s, const rw::Tensor& sum, const UserStream& stream,
                        rw::ReduceOp op) {
  const rw::Communicator twin = s.job.NewGroup("twin", s.world.group().ranks());
  twin.AllReduce(s.Floats(1));
  rw::Synchronize();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal);
  const rw::Work work = s.world.AllReduceAsync(sum, {.op = op, .stream = stream});
  Sleep(0.3);  // The helper threads look around meanwhile.
  work.Wait();
  twin.AllReduce(sum, {.op = rw::ReduceOp::kMax, .stream = stream});
  twin.AllReduceAsync(sum, {.stream = stream}).Wait();
  if (cudaStreamEndCapture(stream.get(), &graph) != cudaSuccess) Say("WRONG capture");
  cudaGraphInstantiate(&executable, graph, 0);
  return executable;
}

const bool kGpuFaultsAdded = Register({
    {.name = "CapturedGraphOutlivesTheJob",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       const UserStream stream(true);
       const rw::Tensor sum = s.Floats(4);
       cudaGraphExec_t graph = Capture(s, sum, stream, rw::ReduceOp::kSum);
       for (int i = 0; i < 2; ++i) cudaGraphLaunch(graph, stream.get());
       if (sum.ToVector<float>(stream)[3] != 256) Say("WRONG sum");
     }),
     .succeeds = true},
    {.name = "MismatchInACapture",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       const UserStream stream(true);
       const rw::Tensor sum = s.Floats(4);
       cudaGraphLaunch(
           Capture(s, sum, stream, s.guilty ? rw::ReduceOp::kProduct : rw::ReduceOp::kSum),
           stream.get());
       rw::Synchronize(stream);
       Say("WRONG: trusted");
     }),
     .caught = Everyone("MismatchError")},
    {.name = "BlockedInItsOwnSynchronize",
     .settings = kGpu | kGpuHosts,
     .program = InJob([](const Stage& s) {
       s.world.AllReduce(s.Floats(s.guilty ? 1 : 2));
       cudaStreamSynchronize(nullptr);
       Say("WRONG: the stream was released");
     }),
     .printed = {"ranks disagree", "ending the job"}},
    {.name = "FirstUseOfAPeerThrowsToo",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       s.world.set_timeout(1s);
       s.rank == 1 ? s.world.Recv(s.Floats(1), {.peer = 3}) : Sleep(60);
     }),
     .caught = {"", "TimeoutError"},
     .printed = {"rank 3 on "}},
    {.name = "OnlyOneRankCaptures",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       const UserStream stream(true);
       const rw::Tensor sum = s.Floats(1);
       rw::Synchronize();
       if (s.guilty) cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeRelaxed);
       s.world.AllReduce(sum, {.stream = stream});
     }),
     .caught = Everyone("MismatchError"),
     .printed = {"on GPU, captured)"}},
    {.name = "FailureElsewhereReachesTheGroupsInFlight",
     .settings = kGpu | kGpuHosts,
     .program = InJob([](const Stage& s) {
       const rw::Tensor sum = s.Floats(1);
       if (s.rank < 2) {
         s.world.AllReduce(sum);
         return Say(fmt::format("WRONG {}", sum.ToVector<float>()[0]));
       }
       const rw::Communicator pair = s.job.NewGroup("pair", {2, 3});
       const simulated_gpu::Gate gate(nullptr);  // The world's call stays in flight.
       s.world.AllReduce(sum);
       Catching([&] {
         pair.AllReduce(sum, {.op = s.guilty ? rw::ReduceOp::kProduct : rw::ReduceOp::kSum});
       });
       Sleep(2);
     }),
     .caught = Everyone("MismatchError"),
     .printed = {"of group \"pair\""}},
    {.name = "StreamThatNeverReachesTheCall",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       s.world.set_timeout(1s);
       const rw::Tensor sum = s.Floats(1);
       std::optional<simulated_gpu::Gate> gate;
       if (s.guilty) gate.emplace(nullptr);
       s.world.AllReduce(sum);
       try {
         rw::Synchronize();
       } catch (const rw::TimeoutError&) {
         Sleep(0.5);  // Unwinding opens the gate, so a rank that had not yet heard would succeed.
         throw;
       }
     }),
     .caught = Everyone("TimeoutError"),
     .printed = {"every rank has issued the call, but the GPU has not finished it"}},
    {.name = "AbortThatSticks",
     .settings = kGpu,
     .program = InJob([](const Stage& s) { s.world.AllReduce(s.Floats(s.guilty ? 1 : 2)); }),
     .caught = Everyone("MismatchError"),
     .variables = {{"SIMULATED_GPU_FAIL", "ncclCommAbort:1:hang"}}},
    {.name = "AsynchronousNcclError",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       s.world.AllReduce(s.Floats(1));
       s.world.Barrier();
       s.world.AllReduce(s.Floats(1));
     }),
     .caught = {"PeerError", "PeerError", "PeerError", "RuntimeError"},
     .printed = {"rank 3 on ", "failed in group \"world\": NCCL failed"},
     .variables = {{"SIMULATED_GPU_FAIL", "ncclAllReduce:2:async@3"}}},
    {.name = "NcclCallThatFails",
     .settings = kGpu,
     .program = InJob([](const Stage& s) { s.world.AllReduce(s.Floats(1)); }),
     .caught = {"PeerError", "PeerError", "PeerError", "RuntimeError"},
     .printed = {"rank 3 on ", "ncclAllReduce failed"},
     .variables = {{"SIMULATED_GPU_FAIL", "ncclAllReduce:2:2@3"}}},
    {.name = "NcclStartThatSticks",
     .settings = kGpu,
     .program = InJob([](const Stage& s) { s.job.NewGroup("g", {0, 1, 2, 3}, {.timeout = 1s}); }),
     .printed = {"timed out after", "NewGroup(\"g\"", "ending the job"},
     .variables = {{"SIMULATED_GPU_FAIL", "ncclCommInitRankConfig:2:hang@3"}}},
    {.name = "NcclDestroyThatSticks",
     .settings = kGpu,
     .program = InJob([](const Stage&) { rw::SetContext({.timeout = 2}); }),
     .printed = {"waiting for NCCL and the transport to shut down"},
     .variables = {{"SIMULATED_GPU_FAIL", "ncclCommDestroy:1:hang@3"}}},
    {.name = "ScratchOverTheCapLeavesTheGroupUsable",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       rw::SetContext({.variable_memory_max_size = "1MB"});
       const rw::Tensor halves = rw::Tensor::Zeros({300'000}, rw::DType::kFloat16);
       if (s.guilty) Catching([&] { s.world.AllReduce(halves, {.op = rw::ReduceOp::kMax}); });
       s.world.AllReduce(halves);
     }),
     .succeeds = true,
     .caught = {"", "", "", "RuntimeError: rankwise: cannot allocate"}},
});

}  // namespace
}  // namespace faults
