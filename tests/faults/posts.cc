// Short sends inside a host, which return before their peers have come.

#include <algorithm>
#include <thread>

#include "tests/faults/scenario.h"

namespace faults {
namespace {

void Broadcast(const Stage& s, int64_t count = 4) {
  s.world.Broadcast(s.Floats(count), {.root = 3});
}

const bool kPostsAdded = Register({
    {.name = "ShortSendersDoNotWaitAndMayReuseTheirBuffers",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       // Rank 3 lets the others go on by a group that it uses from another thread.
       const rw::Communicator signal = s.job.NewGroup("signal", {0, 1, 2, 3});
       const auto check = [&](const char* name, const auto& call) {
         std::vector<int> data(4, s.rank), all(16);
         if (!s.guilty) signal.Barrier();
         call(data, all);
         if (s.guilty) std::ranges::fill(data, -1), std::thread([&] { signal.Barrier(); }).join();
         if (s.rank == 0) Say(fmt::format("{} {} {}", name, data.back(), all.back()));
       };
       check("broadcast", [&](auto& data, auto&) { s.world.Broadcast(data, {.root = 3}); });
       check("reduce", [&](auto& data, auto&) { s.world.ReduceAsync(data, {.root = 0}).Wait(); });
       check("gather", [&](auto& data, auto& all) { s.world.Gather(data, all, {.root = 0}); });
       check("send", [&](auto& data, auto&) {
         if (s.guilty) s.world.Send(data, {.peer = 0});
         if (s.rank == 0) s.world.Recv(data, {.peer = 3});
       });
     }),
     .succeeds = true,
     .printed = {"broadcast 3 0", "reduce 6 0", "gather 0 3", "send 3 0"}},
    {.name = "ReceiversLearnOfAMismatchWhileTheSenderIsBusy",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       Broadcast(s, s.guilty ? 5 : 4);
       Sleep(60);
     }),
     .caught = AllButRank3("MismatchError"),
     .printed = {"rank 3     Broadcast(float32[5]", "posts.cc:"}},
    {.name = "MismatchOfSendersAloneIsFoundAtTheEnd",
     .settings = kCpu,
     .program =
         [] {
           rw::Job job;
           job.world().Broadcast(Stage::Floats(4), {.root = job.rank()});
         },
     .printed = {"ranks disagree on call 1", "root 3)"}},
    {.name = "NextCallInAnotherGroupReportsAShortSendOnce",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       const rw::Communicator other = s.job.NewGroup("other", {0, 1, 2, 3});
       Catching([&] {
         Broadcast(s, s.guilty ? 5 : 4);
         other.Barrier();
         Say("WRONG");
       });
       other.Barrier();
       Say(fmt::format("rank {} goes on", s.rank));
     }),
     .caught = Everyone("MismatchError"),
     .printed = {"rank 0 goes on", "rank 3 goes on"}},
    {.name = "WaitNeverTakesOnALaterCall",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       const rw::Communicator other = s.job.NewGroup("other", {0, 1});
       const rw::Tensor from = s.Floats(1 << 17);
       const rw::Tensor to = s.Floats(1 << 17);
       for (int round = 0; round < 2000; ++round) {
         if (s.rank == 0) {
           const rw::Work first = s.world.SendRecvAsync(from, to, {.from = 0, .to = 0});
           s.world.RecvAsync(s.Floats(1), {.peer = 1});
           // The wait is to begin just as the worker ends the first call.
           const auto until =
               std::chrono::steady_clock::now() + std::chrono::microseconds(round % 90);
           while (std::chrono::steady_clock::now() < until) {
           }
           first.Wait();
         } else {
           Sleep(0.0003);
         }
         other.Barrier();
         if (s.rank == 1) s.world.Send(s.Floats(1), {.peer = 0});
       }
     }),
     .succeeds = true,
     .ranks = 2},
    {.name = "SynchronizeVerifiesAShortSend",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       s.world.BroadcastAsync(s.Floats(4), {.root = s.rank}).Synchronize();
       Say("WRONG");
     }),
     .caught = Everyone("MismatchError"),
     .not_printed = {"WRONG"}},
    {.name = "SenderThatGoesOnIsNotMistakenForWaiting",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       rw::SetContext({.warn_after = 0.5});
       s.world.set_timeout(rw::Seconds(1));
       Broadcast(s);
       Sleep(2);
     }),
     .succeeds = true,
     .not_printed = {"waiting for"}},
    {.name = "ShortSendsAcrossGroupsDeadlockAsLongOnesDo",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       const rw::Communicator other = s.job.NewGroup("other", {0, 1, 2, 3});
       s.world.set_timeout(rw::Seconds(2));
       if (s.rank == 0)
         s.world.Send(s.Floats(1), {.peer = 3}), other.Recv(s.Floats(1), {.peer = 3});
       if (s.guilty) other.Send(s.Floats(1), {.peer = 0}), s.world.Recv(s.Floats(1), {.peer = 0});
     }),
     .caught = {"TimeoutError", "", "", "PeerError"},
     .printed = {"in a cycle"}},
});

}  // namespace
}  // namespace faults
