// Faults in a group that overlaps its transfers.

#include <thread>

#include "tests/faults/scenario.h"

namespace faults {
namespace {

std::function<void()> Overlapping(
    const std::function<void(const Stage&, const rw::Communicator&)>& body) {
  return InJob([=](const Stage& s) {
    body(s, s.job.NewGroup("overlap", {0, 1, 2, 3}, {.overlap_transfers = true}));
  });
}

const bool kOverlapsAdded = Register({
    {.name = "OpenReceivesAreNoCycle",
     .settings = kCpu | kHosts,
     .program = Overlapping([](const Stage& s, const rw::Communicator& group) {
       const rw::Work early = group.RecvAsync(s.Floats(4), {.peer = 3 - s.rank});
       // Rank 0 waits for a slow rank 1, and not for rank 3, which waits for it.
       if (s.rank == 0) group.Recv(s.Floats(4), {.peer = 1});
       if (s.rank == 1) Sleep(1.5), group.Send(s.Floats(4), {.peer = 0});
       if (s.rank == 3) early.Wait();
       group.Send(s.Floats(4), {.peer = 3 - s.rank});
       early.Wait();
     }),
     .succeeds = true,
     .not_printed = {"cycle"}},
    {.name = "OpenTransfersDisagree",
     .settings = kCpu | kHosts,
     .program = Overlapping([](const Stage& s, const rw::Communicator& group) {
       const rw::Work send = group.SendAsync(s.Floats(s.guilty ? 5 : 4), {.peer = 3 - s.rank});
       group.Recv(s.Floats(4), {.peer = 3 - s.rank});
       send.Wait();
     }),
     .caught = {"MismatchError", "", "", "MismatchError"},
     .printed = {"Send(float32[5]", "overlaps.cc:"}},
    {.name = "AskingWhetherACallHasEndedHidesNoError",
     .settings = kCpu,
     .program = Overlapping([](const Stage& s, const rw::Communicator& group) {
       if (s.guilty) group.Send(s.Floats(5), {.peer = 0});
       if (s.rank != 0) return;
       const rw::Work work = group.RecvAsync(s.Floats(4), {.peer = 3});
       while (!work.HasEnded()) std::this_thread::yield();
       s.job.DestroyGroup(group);
     }),
     .caught = {"MismatchError", "", "", "MismatchError"}},
    {.name = "OpenReceiveFromAFinishedRank",
     .settings = kCpu | kHosts,
     .program = Overlapping([](const Stage& s, const rw::Communicator& group) {
       if (s.rank != 0) return;
       const rw::Work work = group.RecvAsync(s.Floats(4), {.peer = 3});
       while (!work.IsComplete()) Sleep(0.01);
     }),
     .caught = {"PeerError"},
     .printed = {"rank 3 on ", "has finished"}},
    {.name = "OpenReceivesInACycleTimeOut",
     .settings = kCpu,
     .program = Overlapping([](const Stage& s, const rw::Communicator& group) {
       group.set_timeout(rw::Seconds(2));
       if (s.rank == 0 || s.guilty) group.Recv(s.Floats(4), {.peer = 3 - s.rank});
     }),
     .caught = {"TimeoutError"},
     .printed = {"in a cycle"}},
});

}  // namespace
}  // namespace faults
