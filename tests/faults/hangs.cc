// Ranks that are late, gone, frozen or waiting for each other.

#include <csignal>
#include <thread>

#include "tests/faults/scenario.h"

namespace faults {
namespace {

using namespace std::chrono_literals;

void Step(const Stage& s) {
  s.world.AllReduce(s.Floats(16));
  s.world.Synchronize();
}

// The others go on to a call that needs rank 3, which does `instead`.
std::function<void()> Rank3(const std::function<void(const Stage&)>& instead) {
  return InJob([=](const Stage& s) { s.guilty ? instead(s) : Step(s); });
}

std::function<void()> WithTimeout(const std::function<void(const Stage&)>& body) {
  return InJob([=](const Stage& s) {
    s.world.set_timeout(1s);
    body(s);
  });
}

const bool kHangsAdded = Register({
    {.name = "SlowRankIsReportedOnceAndFailsNothing",
     .settings = kCpu | kHosts | kGpu | kGpuHosts,
     .program = InJob([](const Stage& s) {
       rw::SetContext({.warn_after = 0.5});
       if (s.guilty) Sleep(4);
       Step(s);
       Sleep(1);
     }),
     .succeeds = true,
     .printed = {"rank 3 on ", "has completed"},
     .printed_once = {": has not arrived; alive; last call: Barrier() at scenario.cc:"}},
    {.name = "Timeout",
     .program = WithTimeout([](const Stage& s) { s.guilty ? Sleep(60) : Step(s); }),
     .caught = AllButRank3("TimeoutError"),
     .printed = {"ranks 0-2 on ", "timed out after",
                 "hangs.cc:", "has not arrived; alive; last call: Barrier()"}},
    {.name = "TimeoutOfAReceive",
     .program = WithTimeout(
         [](const Stage& s) { s.rank == 0 ? s.world.Recv(s.Floats(3), {.peer = 3}) : Sleep(60); }),
     .caught = {"TimeoutError"},
     .printed = {"in Recv(float32[3]", "rank 3 on "},
     .not_printed = {"rank 2 on "}},
    {.name = "TimeoutOfNewGroup",
     .settings = kCpu | kHosts,
     .program = InJob([](const Stage& s) {
       s.guilty ? Sleep(60) : void(s.job.NewGroup("late", {0, 1, 2, 3}, {.timeout = 1s}));
     }),
     .caught = AllButRank3("TimeoutError"),
     .printed = {"in NewGroup(\"late\", {0, 1, 2, 3})", "rank 3 on ", "has not arrived; alive"}},
    {.name = "GroupWithoutTimeoutOutlastsTheContexts",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       rw::SetContext({.timeout = 0.3});
       const rw::Communicator patient =
           s.job.NewGroup("patient", {0, 1, 2, 3}, {.timeout = rw::kForever});
       rw::SetContext({.timeout = 60});
       if (s.guilty) Sleep(2);
       patient.Barrier();
     }),
     .succeeds = true},
    {.name = "FrozenRank",
     .settings = kCpu | kHosts | kGpu | kGpuHosts,
     .program = WithTimeout([](const Stage& s) {
       if (!s.guilty) return Step(s);
       std::raise(SIGSTOP);
       Sleep(60);
     }),
     .caught = AllButRank3("TimeoutError"),
     .printed =
         {"has not arrived; frozen (stopped by a signal or a debugger); last call: Barrier()"}},
    {.name = "RankFrozenInMidTransfer",
     .settings = kCpu | kHosts,
     .program = InJob([](const Stage& s) {
       const rw::Tensor large = s.Floats(1 << 22);
       s.world.AllReduce(large);
       s.world.set_timeout(3s);
       if (s.guilty) std::thread([] { Sleep(0.2), std::raise(SIGSTOP); }).detach();
       while (true) s.world.AllReduce(large);
     }),
     .printed = {"timed out after", "rank 3 on ", "frozen"}},
    {.name = "KilledRank",
     .settings = kCpu | kHosts | kGpu | kGpuHosts,
     .program = Rank3([](const Stage&) { std::raise(SIGKILL); }),
     .caught = {"", "", "PeerError"},
     .printed = {"has died", "rank 3: last call: Barrier() at scenario.cc:"}},
    {.name = "RankThatRanOutOfBatches",
     .settings = kCpu | kHosts | kGpu | kGpuHosts,
     .program =
         [] {
           rw::Job job;
           Catching([&] {
             for (int batch = 0; batch < (job.rank() == 3 ? 4 : 5); ++batch)
               job.world().AllReduce(Stage::Floats(batch));
             job.world().Synchronize();
           });
         },
     .caught = AllButRank3("PeerError"),
     .printed = {"has finished, but rank", "rank 3: last call: AllReduce(sum, float32[3]"}},
    {.name = "RankThatDestroyedTheGroup",
     .settings = kCpu | kHosts,
     .program = InJob([](const Stage& s) {
       const rw::Communicator group = s.job.NewGroup("g", {0, 1, 2, 3});
       s.guilty ? s.job.DestroyGroup(group) : group.Barrier();
     }),
     .caught = AllButRank3("PeerError"),
     .printed = {"has destroyed the group"}},
    {.name = "RankThatUnwinds",
     .program =
         [] {
           try {
             Rank3([](const Stage&) { throw std::logic_error("bad batch"); })();
           } catch (const std::logic_error&) {
             Say("unwound");
           }
         },
     .caught = AllButRank3("PeerError"),
     .printed = {"is unwinding an exception"}},
    {.name = "RankThatUnwindsLongBeforeItIsNeeded",
     .settings = kHosts,
     .program =
         [] {
           try {
             InJob([](const Stage& s) {
               if (s.guilty) throw std::logic_error("bad batch");
               Sleep(3);
               Step(s);
             })();
           } catch (const std::logic_error&) {
             Sleep(60);
           }
         },
     .caught = AllButRank3("PeerError"),
     .printed = {"rank 3 on node2 is unwinding an exception"}},
    {.name = "UncaughtException",
     .program = Rank3([](const Stage&) { throw std::logic_error("bad batch"); }),
     .caught = AllButRank3("PeerError"),
     .printed = {"has an uncaught exception: bad batch", "has an uncaught exception (bad batch)"}},
    {.name = "UncaughtErrorOfNewGroup",
     .settings = kCpu,
     .program =
         [] {
           rw::Job job;
           job.rank() == 3 ? void(job.NewGroup("world", {3}))
                           : Catching([&] { job.world().Barrier(); });
         },
     .caught = AllButRank3("PeerError"),
     .printed = {"has an uncaught exception (NewGroup"}},
    {.name = "RankThatCallsExit",
     .program = Rank3([](const Stage&) { std::exit(7); }),
     .caught = AllButRank3("PeerError"),
     .printed = {"is exiting with status 7"}},
    {.name = "RankThatAbandonsTheJob",
     .settings = kCpu,
     .program = Rank3([](const Stage& s) { s.job.Abandon("no data"); }),
     .caught = AllButRank3("PeerError"),
     .printed = {"has given up (no data)"}},
    {.name = "BothReceiveFirst",
     .program = InJob([](const Stage& s) {
       if (s.rank == 0 || s.guilty) s.world.Recv(s.Floats(1), {.peer = 3 - s.rank});
     }),
     .caught = {"MismatchError", "", "", "MismatchError"},
     .printed = {"ranks wait for each other in a cycle", "waits for rank 3 in Recv(",
                 "waits for rank 0 in Recv(", "SendRecv or Batch"}},
    {.name = "CycleAcrossGroups",
     .settings = kCpu | kHosts | kGpu | kGpuHosts,
     .program = InJob([](const Stage& s) {
       const rw::Communicator other = s.job.NewGroup("other", {0, 1, 2, 3});
       other.AllReduce(s.Floats(1));
       other.Synchronize();
       for (const rw::Communicator& group : {s.world, other}) group.set_timeout(4s);
       (s.guilty ? other : s.world).AllReduce(s.Floats(1));
       (s.guilty ? s.world : other).AllReduce(s.Floats(2));
     }),
     .printed = {"rankwise: ranks wait for each other in a cycle", "waits for rank 3 in AllReduce(",
                 "in group \"other\"", "rank 0 caught", "rank 3 caught"}},
    {.name = "CycleThatAThreadResolves",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       const rw::Communicator other = s.job.NewGroup("other", {0, 1, 2, 3});
       const std::jthread late([&] { Sleep(1.5), (s.guilty ? s.world : other).Barrier(); });
       (s.guilty ? other : s.world).Barrier();
     }),
     .succeeds = true},
    {.name = "BlockedOutsideRankwise",
     .program = InJob([](const Stage& s) {
       s.world.AllReduceAsync(s.Floats(s.guilty ? 1 : 2));
       Sleep(60);
     }),
     .printed = {"ranks disagree", "ending the job"}},
    {.name = "RankThatWorksOnAfterTheOthers",
     .program = WithTimeout([](const Stage& s) {
       rw::SetContext({.timeout = 3, .warn_after = 2});
       if (s.rank == 0) Sleep(5);
     }),
     .succeeds = true,
     .printed = {"at the end of the job\n  rank 0 on ", ": alive; last call: Barrier()"},
     .printed_once = {"rankwise:"}},
    {.name = "RankThatNeverMakesItsJob",
     .settings = kCpu,
     .program = [] { LaunchedRank() == 3 ? Sleep(60) : void(rw::Job()); },
     .printed = {"timed out", "not arrived, or frozen: rank 3"},
     .variables = {{"RANKWISE_TIMEOUT", "3s"}}},
});

}  // namespace
}  // namespace faults
