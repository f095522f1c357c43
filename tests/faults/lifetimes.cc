// Handles that outlast what they refer to, and threads that close what others are using.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

#include "rankwise/parallel/interop.h"
#include "tests/faults/scenario.h"

namespace faults {
namespace {

// Calls `call` on another thread until that is refused because `close` has run.
void Race(const std::function<void()>& call, const std::function<void()>& close) {
  std::atomic<bool> started = false;
  const std::jthread caller([&] {
    try {
      for (;; started = true) call();
    } catch (const rw::RuntimeError& error) {
      Expect(std::string_view(error.what()).find("job has ended") != std::string::npos,
             error.what());
    }
    started = true;
  });
  while (!started) std::this_thread::yield();
  close();
}

const bool kLifetimesAdded = Register({
    {.name = "EarlyReturnDoesNotFreeABufferInUse",
     .settings = kCpu | kHosts,
     .program = InJob([](const Stage& s) {
       std::vector<float> values(1 << 20, 1);
       if (!s.guilty) Sleep(0.5);
       {
         rw::Work work = s.world.AllReduceAsync(values);
         rw::Work(work).IsComplete();  // A copy that goes does not wait.
         if (s.rank == 0) work = {};
       }
       Expect(values == std::vector<float>(1 << 20, 4), "the call is complete");
     }),
     .succeeds = true},

    {.name = "WorkOutlastsItsJob",
     .program =
         [] {
           std::vector<rw::Work> works;
           std::vector<float> values(1 << 16, 1);
           {
             rw::Job job;
             const rw::Communicator mail =
                 job.NewGroup("mail", {0, 1, 2, 3}, {.overlap_transfers = true});
             const int peer = job.rank() ^ 3;
             works = {job.world().AllReduceAsync(Stage::Floats(4)),
                      job.rank() < 2 ? mail.SendAsync(values, {.peer = peer})
                                     : mail.RecvAsync(values, {.peer = peer})};
           }
           for (const rw::Work& work : works) {
             work.Wait(), work.Synchronize();
             Expect(work.IsComplete() && work.HasEnded(), "the call is complete");
           }
         },
     .succeeds = true},

    {.name = "FailedWorkOutlastsItsJob",
     .settings = kCpu | kHosts,
     .program =
         [] {
           rw::Work work;
           {
             rw::Job job;
             const rw::Communicator mail =
                 job.NewGroup("mail", {0, 1, 2, 3}, {.overlap_transfers = true});
             work = mail.SendRecvAsync(Stage::Floats(1), Stage::Floats(2),
                                       {.from = job.rank() ^ 3, .to = job.rank() ^ 3});
           }
           Catching([&] { work.Wait(); });
         },
     .caught = Everyone("MismatchError")},

    {.name = "GroupIsDestroyedWhileAThreadCallsOnIt",
     .settings = kCpu | kGpu,
     .program = InJob([](const Stage& s) {
       const rw::Tensor data = s.Floats(4);
       std::vector<float> from(4), to(4);
       for (int round = 0; round < 300; ++round) {
         const bool overlaps = round % 3 == 2;
         const rw::Communicator own =
             s.job.NewGroup("own", {s.rank}, {.overlap_transfers = overlaps});
         const auto call = [&] {
           if (overlaps) return own.SendRecv(from, to, {.from = 0, .to = 0});
           round % 3 == 0 ? own.AllReduce(data) : own.AllReduceAsync(data).Wait();
           own.NewTensor({1}, rw::DType::kInt8, {.location = rw::Location::kCpu});
           rw::RawNcclComm(own);
         };
         Race(call, [&] { s.job.DestroyGroup(own); });
       }
     }),
     .succeeds = true,
     .ranks = 2},

    {.name = "JobIsClosedWhileAThreadCallsOnIt",
     .settings = kCpu | kGpu,
     .program =
         [] {
           int level = 0;
           MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
           for (int round = 0; round < 20; ++round) {
             rw::Job job;
             const rw::Communicator own = job.NewGroup("own", {job.rank()});
             const rw::Tensor data = Stage::Floats(4);
             Race([&] { round % 2 == 0 ? own.AllReduce(data) : own.AllReduceAsync(data).Wait(); },
                  [&] { job.Close(); });
           }
           MPI_Finalize();
         },
     .succeeds = true,
     .ranks = 2},

    {.name = "JobIsClosedWhileAThreadMakesAGroup",
     .settings = kCpu,
     .program =
         [] {
           rw::Job job;
           if (job.rank() != 0) return Sleep(1.5);
           const std::jthread maker([&] { Catching([&] { job.NewGroup("late", {0, 1}); }); });
           Sleep(0.3);
           job.Close();
         },
     .caught = {"PeerError"},
     .printed = {"has finished, with calls unfinished"}},

    {.name = "FailureOfOneGroupSparesAnothersDirectCalls",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       const rw::Communicator side = s.job.NewGroup("side", {0, 1});
       const rw::Tensor shared = s.world.NewTensor({1 << 21}, rw::DType::kFloat32);
       std::vector<float> ordinary(1 << 22);
       std::atomic<bool> failed = false;
       const std::jthread failing([&] {
         Sleep(0.2);
         Catching([&] { side.AllReduce(s.Floats(s.rank)); });
         s.job.DestroyGroup(side);
         failed = true;
       });
       for (int afterwards = 0; afterwards < 3;
            afterwards += rw::AllReduceValue<int>(s.world, failed, rw::ReduceOp::kMin)) {
         std::fill_n(shared.data<float>(), shared.size(), 1);
         s.world.AllReduce(shared);
         s.world.Broadcast(ordinary, {.root = 0});
         Expect(std::count(shared.data<float>(), shared.data<float>() + shared.size(), 2) ==
                    shared.size(),
                "the sum");
       }
     }),
     .succeeds = true,
     .caught = {"MismatchError", "MismatchError"},
     .ranks = 2},

    {.name = "ForkedChildHasNoAccessToACommunicationTensor",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       const rw::Tensor shared = s.world.NewTensor({4}, rw::DType::kFloat32);
       shared.data<float>()[0] = 1;
       if (fork() == 0) {
         Catching([&] { shared.ToVector<float>(); });
         std::signal(SIGSEGV, [](int) { _exit(42); });
         *static_cast<volatile float*>(shared.data()) = 2;
         _exit(0);
       }
       int status = 0;
       wait(&status);
       Expect(WEXITSTATUS(status) == 42 && shared.data<float>()[0] == 1,
              "the child's write faults");
     }),
     .succeeds = true,
     .caught = Everyone("RuntimeError: rankwise: a forked child has no access")},
});

}  // namespace
}  // namespace faults
