// Which time counts toward a timeout, and whose timeout that is.

#include <unistd.h>

#include <future>

#include "tests/faults/scenario.h"

namespace faults {
namespace {

using namespace std::chrono_literals;

rw::Communicator Mail(const Stage& s) {
  return s.job.NewGroup("mail", {0, 1, 2, 3}, {.overlap_transfers = true});
}

const bool kTimeoutsAdded = Register({
    {.name = "SuspendedJobGoesOn",
     .settings = kCpu | kHosts | kGpu | kGpuHosts,
     .program = InJob([](const Stage& s) {
       SuspendJob(s.world, 6);
       s.world.set_timeout(4s);
       for (int i = 0; i < 15 && s.guilty; ++i) Sleep(0.1);
       s.world.AllReduce(s.Floats(4));
     }),
     .succeeds = true,
     .not_printed = {"rankwise:"}},

    {.name = "OpenReceiveThatNobodyWaitsFor",
     .settings = kCpu | kHosts,
     .program = InJob([](const Stage& s) {
       const rw::Communicator mail = Mail(s);
       rw::SetContext({.warn_after = 1.5});
       mail.set_timeout(1s);
       rw::Work unasked;
       if (s.rank == 0) unasked = mail.RecvAsync(s.Floats(1), {.peer = 3});
       Sleep(3);
       if (s.guilty) mail.Send(s.Floats(1), {.peer = 0});
       unasked.Wait();
     }),
     .succeeds = true,
     .not_printed = {"in Recv"}},

    {.name = "OpenReceiveWithACallbackHasNoTimeout",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       const rw::Communicator mail = Mail(s);
       if (s.rank == 0)
         mail.RecvAsync(s.Floats(1), {.peer = 3, .timeout = 0.5s}).OnEnd([] { Say("stop"); });
       Sleep(3);
       if (s.guilty) mail.Send(s.Floats(1), {.peer = 0});
     }),
     .succeeds = true,
     .printed = {"stop"}},

    {.name = "PolledReceiveIsWatchedBeforeAnOlderOne",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       const rw::Communicator mail = Mail(s);
       if (s.rank == 1) s.world.Recv(s.Floats(1), {.peer = 0});
       if (s.rank != 0) return;
       const rw::Work stop = mail.RecvAsync(s.Floats(1), {.peer = 1});
       const rw::Work work = mail.RecvAsync(s.Floats(1), {.peer = 3});
       while (!stop.IsComplete() && !work.IsComplete()) Sleep(0.01);
     }),
     .caught = {"PeerError"},
     .printed = {"has finished, but rank 0 needs it for Recv(float32[1], peer 3)"}},

    {.name = "PollingIsReportedButHasNoTimeout",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       const rw::Communicator mail = Mail(s);
       rw::SetContext({.warn_after = 1});
       if (s.guilty) Sleep(3), mail.Send(s.Floats(1), {.peer = 0});
       if (s.rank != 0) return Sleep(3);
       const rw::Work work = mail.RecvAsync(s.Floats(1), {.peer = 3, .timeout = 0.5s});
       while (!work.IsComplete() && !work.WaitFor(20ms)) Sleep(0.01);
     }),
     .succeeds = true,
     .printed_once = {"s in Recv(float32[1], peer 3)"}},

    {.name = "CollectiveThatNobodyWaitsFor",
     .settings = kCpu | kHosts,
     .program = InJob([](const Stage& s) {
       if (s.guilty) Sleep(2.5);
       const rw::Work work = s.world.AllReduceAsync(s.Floats(4), {.timeout = 1s});
       if (!s.guilty) Sleep(4);
       work.Wait();
     }),
     .succeeds = true},

    {.name = "ClockStartsWithTheWait",
     .settings = kCpu | kHosts,
     .program = InJob([](const Stage& s) {
       const rw::Communicator mail = Mail(s);
       if (s.rank != 0) return Sleep(60);
       const rw::Work patient = mail.RecvAsync(s.Floats(1), {.peer = 2});
       const rw::Work work = mail.RecvAsync(s.Floats(1), {.peer = 3, .timeout = 1s});
       Sleep(3);
       work.Wait();
     }),
     .caught = {"TimeoutError"},
     .printed = {"timed out after 1.", "in Recv(float32[1], peer 3)"}},

    {.name = "CallKeepsItsTimeout",
     .program = InJob([](const Stage& s) {
       s.world.Broadcast(s.Floats(4), {.root = 0});
       s.world.set_timeout(60s);
       if (s.guilty) Sleep(3);
       const rw::Work work = s.world.BroadcastAsync(s.Floats(4), {.root = 0});
       s.world.set_timeout(0.5s);
       work.Synchronize();
     }),
     .succeeds = true},

    {.name = "OwnTimeoutIsThatCallsAlone",
     .program = InJob([](const Stage& s) {
       s.world.set_timeout(0.5s);
       if (s.guilty) Sleep(2.5);
       s.world.AllReduce(s.Floats(4), {.timeout = rw::kForever});
       s.world.Synchronize();
       Say(fmt::format("rank {} has {} s", s.rank, s.world.timeout().count()));
       s.world.set_timeout(rw::kForever);
       s.guilty ? Sleep(60) : s.world.AllReduce(s.Floats(5), {.timeout = 1s});
     }),
     .caught = AllButRank3("TimeoutError"),
     .printed = {"rank 3 has 0.5 s", "s in AllReduce(sum, float32[5]"}},

    {.name = "OwnTimeoutBoundsTheWaitForEarlierCalls",
     .settings = kCpu | kHosts,
     .program = InJob([](const Stage& s) {
       if (s.guilty) return Sleep(60);
       s.world.AllReduceAsync(s.Floats(4));
       s.rank == 0 ? s.world.BarrierAsync({.timeout = 1s}).Wait() : s.world.Synchronize();
     }),
     .caught = AllButRank3("TimeoutError"),
     .printed = {"s in AllReduce(sum, float32[4])", "has not arrived; alive"}},

    {.name = "CallbackCountsAsAWait",
     .program = InJob([](const Stage& s) {
       if (s.guilty) return Sleep(60);
       const rw::Work work = s.world.AllReduceAsync(s.Floats(4), {.timeout = 1s});
       const auto ended = std::make_shared<std::promise<void>>();
       work.OnEnd([=] { ended->set_value(); });
       ended->get_future().wait();
       work.IsComplete();
     }),
     .caught = AllButRank3("TimeoutError")},

    {.name = "SilentRankAtTheEndIsNamed",
     .settings = kHosts,
     .program = InJob([](const Stage& s) {
       rw::SetContext({.warn_after = 1});
       if (s.rank != 2) return;
       const std::string script =
           fmt::format("(kill -STOP {0}; sleep 5; kill -CONT {0}) &", getpid());
       Expect(std::system(script.c_str()) == 0, "the shell starts");
       Sleep(1);
     }),
     .succeeds = true,
     .printed_once = {"at the end of the job\n  rank 2 on node2: does not answer"},
     .ranks = 3},

    {.name = "DestroyingAFailedGroupClearsItsFailure",
     .program = InJob([](const Stage& s) {
       const rw::Communicator side = s.job.NewGroup("side", {0, 1, 2, 3}, {.host_only = true});
       std::vector<float> values(1 << 20, 1);
       if (!s.guilty) Catching([&] { side.AllReduce(values, {.timeout = 1s}); });
       s.world.Barrier();
       s.job.DestroyGroup(side);
       Sleep(3);  // Longer than the grace.
       s.job.NewGroup("side", {0, 1, 2, 3}).AllReduce(values);
       Expect(values.back() == 4, "the sum");
     }),
     .succeeds = true,
     .caught = AllButRank3("TimeoutError")},

    {.name = "FailedGroupThatIsKeptFailsTheJob",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       const rw::Communicator side = s.job.NewGroup("side", {0, 1, 2, 3});
       Catching([&] { side.AllReduce(s.Floats(s.rank)); });
       if (!s.guilty) s.job.DestroyGroup(side);
     }),
     .printed = {"exits with status 1, because the job has failed: ranks disagree"}},
});

}  // namespace
}  // namespace faults
