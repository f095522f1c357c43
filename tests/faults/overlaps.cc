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
    {.name = "TagsThatNeverMeetAreNamed",
     .settings = kCpu | kHosts,
     .program = Overlapping([](const Stage& s, const rw::Communicator& group) {
       group.set_timeout(rw::Seconds(2));
       if (s.rank == 0) group.Send(s.Floats(4), {.peer = 3});
       if (s.guilty) group.Recv(s.Floats(4), {.peer = 0, .tag = 8});
     }),
     .caught = {"TimeoutError"},
     .printed = {"in a cycle", "Send(float32[4], peer 3)", "tag 8)"}},
    {.name = "TaggedReceiveFromARankThatFinishesAfterOtherTags",
     .settings = kCpu | kHosts,
     .program = Overlapping([](const Stage& s, const rw::Communicator& group) {
       if (s.guilty) Sleep(0.3), group.Send(s.Floats(4), {.peer = 0, .tag = 2});
       if (s.rank != 0) return;
       const rw::Work other = group.RecvAsync(s.Floats(4), {.peer = 3, .tag = 2});
       group.Recv(s.Floats(4), {.peer = 3, .tag = 1});
     }),
     .caught = {"PeerError"},
     .printed = {"rank 3 on ", "has finished", "tag 1)"}},
    {.name = "ReceiveFromAnyPeerOfAnotherSize",
     .settings = kCpu | kHosts,
     .program = Overlapping([](const Stage& s, const rw::Communicator& group) {
       if (s.guilty) group.Send(s.Floats(5), {.peer = 0, .tag = 2});
       if (s.rank == 0) group.RecvFromAny(s.Floats(4), {.tag = 2});
     }),
     .caught = {"MismatchError", "", "", "MismatchError"},
     .printed = {"Recv(float32[4], any peer, tag 2)"}},
    {.name = "AbortedGroupsLeaveTheOthersAlone",
     .settings = kCpu | kHosts | kGpu,
     .program = InJob([](const Stage& s) {
       const std::vector<int> all = {0, 1, 2, 3};
       const rw::Communicator idle = s.job.NewGroup("idle", all);
       const rw::Communicator stuck = s.job.NewGroup("stuck", all, {.host_only = true});
       const rw::Communicator mail = s.job.NewGroup("mail", all, {.overlap_transfers = true});
       idle.AllReduce(s.Floats(4));
       idle.Synchronize();
       std::vector<int> data(100'000);
       std::vector<int> letter(1);
       const rw::Work open = mail.RecvFromAnyAsync(letter, {.tag = 1});
       s.world.Barrier();
       if (s.guilty) Sleep(0.3);
       try {
         if (!s.guilty) stuck.AllReduce(data);
       } catch (const rw::PeerError& error) {
         Say(error.what());
       }
       for (const rw::Communicator& group : {stuck, mail, idle}) s.job.AbortGroup(group);
       Expect(open.HasEnded(), "the open receive has ended");
       s.world.AllReduce(s.Floats(4));
       s.job.NewGroup("idle", all).AllReduce(s.Floats(4));
     }),
     .succeeds = true,
     .printed = {"rank 3 on ", "has aborted group \"stuck\" at overlaps.cc:"}},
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
