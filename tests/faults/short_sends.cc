// Calls in which a rank only sends a little. They are held to the same rules as large ones.

#include <algorithm>
#include <thread>

#include "tests/faults/scenario.h"

namespace faults {
namespace {

void Broadcast(const Stage& s, int64_t count = 4) {
  s.world.Broadcast(s.Floats(count), {.root = 3});
}

const bool kPostsAdded = Register({
    {.name = "ShortSendersAreVerifiedBeforeTheyReturn",
     .settings = kCpu | kHosts,
     .program = InJob([](const Stage& s) {
       int groups = 0;
       const auto check = [&](const auto& call) {
         const rw::Communicator group = s.job.NewGroup(std::to_string(++groups), {0, 1});
         std::vector<int> data(2 + s.rank), all(4 + 2 * s.rank);
         Catching([&] { call(group, data, all), Say("WRONG: it has returned"); });
       };
       check([](auto& group, auto& data, auto&) { group.Broadcast(data, {.root = 0}); });
       check([](auto& group, auto& data, auto&) { group.ReduceAsync(data, {.root = 0}).Wait(); });
       check([](auto& group, auto& data, auto& all) { group.Gather(data, all, {.root = 0}); });
       check([](auto& group, auto& data, auto& all) { group.Scatter(all, data, {.root = 0}); });
       check([&](auto& group, auto& data, auto&) {
         s.rank == 0 ? group.Send(data, {.peer = 1}) : group.Recv(data, {.peer = 0});
       });
     }),
     .caught = {"MismatchError", "MismatchError"},
     .ranks = 2},

    {.name = "ReceiversLearnOfAMismatchWhileTheSenderIsBusy",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       Broadcast(s, s.guilty ? 5 : 4);
       Sleep(60);
     }),
     .caught = AllButRank3("MismatchError"),
     .printed = {"rank 3     Broadcast(float32[5]", "short_sends.cc:"}},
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
