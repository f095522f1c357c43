// Ranks whose calls on the GPU come in different orders, and transfers that overlap there.

#include "tests/faults/scenario.h"

namespace faults {
namespace {

using namespace std::chrono_literals;
using Body = std::function<void(const Stage&, const rw::Communicator&)>;

// Nothing is left to connect, so no host waits, and only the streams make the cycle.
void CrossTwoGroups(const Stage& s) {
  const rw::Communicator other = s.job.NewGroup("other", {0, 1, 2, 3});
  const rw::Tensor value = s.Floats(1);
  other.AllReduce(value);
  other.Synchronize();
  (s.guilty ? other : s.world).AllReduceAsync(value).Wait();
  (s.guilty ? s.world : other).AllReduce(value);
  rw::Synchronize();
}

// Ranks 0 and 3, and 1 and 2, have made their first contact.
std::function<void()> InContact(const Body& body) {
  return InJob([=](const Stage& s) {
    const rw::Communicator mail =
        s.job.NewGroup("mail", {0, 1, 2, 3}, {.overlap_transfers = true, .timeout = 2s});
    mail.SendRecv(s.Floats(1), s.Floats(1), {.from = 3 - s.rank, .to = 3 - s.rank});
    mail.Synchronize();
    s.world.Barrier();
    body(s, mail);
    mail.Synchronize();
  });
}

Scenario CycleOfStreams(const std::string& name, std::map<std::string, std::string> variables) {
  return {.name = name,
          .settings = kGpu,
          .program = InJob(CrossTwoGroups),
          .caught = Everyone("MismatchError"),
          .printed = {"ranks wait for each other in a cycle", "waits for rank 3 in AllReduce(",
                      "in group \"other\""},
          .variables = std::move(variables)};
}

const bool kGpuOrdersAdded = Register({
    CycleOfStreams("CycleOfStreams", {}),
    CycleOfStreams("CycleOfStreamsWithNoLaunchOrder", {{"NCCL_LAUNCH_ORDER_IMPLICIT", "0"}}),
    CycleOfStreams("CycleOfStreamsOnAnOldNccl", {{"SIMULATED_GPU_NCCL_VERSION", "22500"}}),
    // The second call starts only when the first ends, and later ones only after the second.
    {.name = "CycleOfLaunches",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       const rw::Communicator other = s.job.NewGroup("other", {0, 1, 2, 3});
       const std::array values = {s.Floats(1), s.Floats(1)};
       other.AllReduce(values[0]);
       other.Synchronize();
       for (int i = 0; i < 2; ++i) (s.guilty ? other : s.world).AllReduceAsync(values[0]);
       for (int i = 0; i < 2; ++i) (s.guilty ? s.world : other).AllReduceAsync(values[1]);
     }),
     .caught = Everyone("MismatchError"),
     .printed = {"ranks wait for each other in a cycle"}},
    {.name = "CycleThroughAnOverlappingTransfer",
     .settings = kGpu,
     .program = InContact([](const Stage& s, const rw::Communicator& mail) {
       const rw::Tensor value = s.Floats(1);
       if (s.rank == 0) mail.Recv(value, {.peer = 3});
       s.world.AllReduce(value);
       if (s.guilty) mail.Send(value, {.peer = 0});
       rw::Synchronize();
     }),
     .caught = Everyone("TimeoutError"),
     .printed = {"ranks wait for each other in a cycle", "waits for rank 3 in Recv("}},

    {.name = "OverlappingTransfersDisagreeOnTheGpu",
     .settings = kGpu | kGpuHosts,
     .program = InContact([](const Stage& s, const rw::Communicator& mail) {
       if (s.rank == 0) mail.Recv(s.Floats(4), {.peer = 3});
       if (s.guilty) mail.Send(s.Floats(5), {.peer = 0});
     }),
     .caught = {"MismatchError", "", "", "MismatchError"},
     .printed = {"Send(float32[5] on GPU, peer 0)", "Recv(float32[4] on GPU, peer 3)"}},
    {.name = "OpenReceiveOnTheGpuHasNoTimeout",
     .settings = kGpu,
     .program = InContact([](const Stage& s, const rw::Communicator& mail) {
       const rw::Tensor stop = s.Floats(1);
       if (s.rank == 0) mail.RecvAsync(stop, {.peer = 3});
       Sleep(3.5);
       if (s.guilty) mail.Send(stop, {.peer = 0});
     }),
     .succeeds = true},
    {.name = "AwaitedReceiveOnTheGpuTimesOut",
     .settings = kGpu,
     .program = InContact([](const Stage& s, const rw::Communicator& mail) {
       if (s.rank == 0) mail.RecvAsync(s.Floats(1), {.peer = 3}).Wait();
       Sleep(4);
     }),
     .caught = {"TimeoutError"},
     .printed = {"in Recv(float32[1] on GPU, peer 3)"}},
    {.name = "FirstContactThatNeverComes",
     .settings = kGpu,
     .program = InContact([](const Stage& s, const rw::Communicator& mail) {
       if (s.rank == 0) mail.SendAsync(s.Floats(1), {.peer = 1});
       if (s.rank == 1) Sleep(60);
     }),
     .caught = {"TimeoutError"},
     .printed = {"in the first GPU transfer with peer 1 (it holds up the host) at gpu_orders.cc:"}},
    {.name = "FirstContactThatSticksInNccl",
     .settings = kGpu,
     .program = InContact([](const Stage&, const rw::Communicator&) {}),
     .printed = {"timed out after", "the first GPU transfer with peer", "ending the job"},
     .variables = {{"SIMULATED_GPU_FAIL", "ncclCommInitRankConfig:2:hang@3"}}},
    {.name = "SplitThatSticksInNccl",
     .settings = kGpu,
     .program = InJob([](const Stage& s) {
       s.world.set_timeout(1s);
       s.job.Split(s.world, "half", s.rank / 2, 0);
     }),
     .printed = {"timed out after", "gpu_orders.cc:", "ending the job"},
     .variables = {{"SIMULATED_GPU_FAIL", "ncclCommSplit:1:hang@3"}}},
});

}  // namespace
}  // namespace faults
