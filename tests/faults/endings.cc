// Start-up and shutdown in unusual surroundings.

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "rankwise/parallel/interop.h"
#include "tests/faults/scenario.h"

namespace faults {
namespace {

void SumLarge(const rw::Communicator& group) {
  const rw::Tensor sum = Stage::Floats(1 << 20);
  group.AllReduce(sum);
  Expect(sum.ToVector<float>() == std::vector<float>(1 << 20, group.size()), "the sum");
}

int CountOpenFiles(const std::string& containing) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    if (std::filesystem::read_symlink(entry, gone).string().find(containing) == std::string::npos)
      continue;
    struct stat status{};
    if (containing == "rankwise" && stat(entry.path().c_str(), &status) == 0) {
      Expect((status.st_mode & 0777) == 0600 && status.st_nlink == 0, "shared memory is private");
    }
    ++count;
  }
  return count;
}

const bool kEndingsAdded = Register({
    {.name = "WorkInFlightIsFinished",
     .program =
         [] {
           rw::Tensor sum;
           {
             rw::Job job;
             sum = Stage::Floats(1 << 18);
             if (job.rank() == 3) Sleep(0.3);
             for (int i = 0; i < 3; ++i) job.world().AllReduceAsync(sum);
           }
           Expect(sum.ToVector<float>().back() == 64, "the sum");
         },
     .succeeds = true},
    {.name = "ExceptionWithWorkInFlight",
     .program =
         [] {
           try {
             InJob([](const Stage& s) {
               if (!s.guilty) return Sleep(60);
               s.world.AllReduceAsync(s.Floats(1));
               throw std::logic_error("bad batch");
             })();
           } catch (const std::logic_error&) {
             Say("unwound");
           }
         },
     .printed = {"unwound", "with calls unfinished"}},
    {.name = "ExceptionDoesNotFreeABufferInUse",
     .settings = kCpu | kHosts,
     .program = InJob([](const Stage& s) {
       try {
         std::vector<float> values(1 << 20, 1);
         if (!s.guilty) Sleep(0.3);
         const rw::Work work = s.world.AllReduceAsync(values);
         if (s.guilty) throw std::logic_error("bad batch");
         work.Wait();
         Expect(values == std::vector<float>(1 << 20, 4), "the sum");
       } catch (const std::logic_error&) {
         Say("recovered");
       }
     }),
     .succeeds = true,
     .printed = {"recovered"}},
    {.name = "FailedSendersBufferIsNotRead",
     .settings = kCpu,
     .program =
         [] {
           try {
             InJob([](const Stage& s) {
               const rw::Tensor shared = s.world.NewTensor({1 << 20}, rw::DType::kFloat32);
               if (s.guilty)
                 s.world.SendAsync(shared, {.peer = 0}), throw std::logic_error("bad batch");
               if (s.rank != 0) return;
               Sleep(0.8);
               s.world.Recv(shared, {.peer = 3});
               Say("WRONG: received");
             })();
           } catch (const std::logic_error&) {
             Say("unwound");
           }
         },
     .printed = {"rank 0 caught", "rank 3"}},
    {.name = "ExitFromASignalHandlerInMidCall",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       if (!s.guilty) return Sleep(60);
       std::signal(SIGALRM, [](int) { std::exit(0); });  // NOLINT(bugprone-signal-handler)
       alarm(1);
       s.world.Barrier();
     }),
     .printed = {"exit() was called in the middle of a call"}},
    {.name = "MpiFinalizeBeforeTheJobEnds",
     .program =
         [] {
           MPI_Init(nullptr, nullptr);
           const rw::Job job;
           SumLarge(job.world());
           MPI_Finalize();
         },
     .succeeds = true},
    {.name = "ExceptionOnEveryRankFailsNothing",
     .program =
         [] {
           MPI_Init(nullptr, nullptr);  // The second job needs MPI to outlast the first.
           try {
             const rw::Job job;
             job.world().Barrier();
             throw std::logic_error("bad option");
           } catch (const std::logic_error&) {
             SumLarge(rw::Job().world());
           }
           MPI_Finalize();
         },
     .succeeds = true},
    {.name = "ExitWithoutDestroyingTheJob",
     .program = InJob([](const Stage&) { std::exit(0); }),
     .succeeds = true},
    {.name = "StaticJob",
     .settings = kCpu | kGpu,
     .program =
         [] {
           static const rw::Job job;
           SumLarge(job.world());
         },
     .succeeds = true},
    {.name = "ForkedChild",
     .settings = kCpu | kHosts,
     .program =
         [] {
           rw::Job job;
           const rw::Tensor shared = job.world().NewTensor({1 << 20}, rw::DType::kFloat32);
           shared.data<float>()[1 << 19] = 1;
           job.world().BarrierAsync().Wait();
           if (fork() == 0)
             return Catching([&] { job.world().Barrier(); });  // Through ~Job and exit().
           int status = 1;
           wait(&status);
           Expect(status == 0 && shared.data<float>()[1 << 19] == 1, "the child disturbs nothing");
           SumLarge(job.world());
         },
     .succeeds = true,
     .caught = Everyone("RuntimeError: rankwise: a forked child")},
    {.name = "SharedMemoryIsPrivateAndNameless",
     .settings = kCpu,
     .program =
         [] {
           Expect((rw::Job(), CountOpenFiles("rankwise")) == 2, "a ledger and an arena");
           Expect(CountOpenFiles("rankwise") == 0, "both are closed");
         },
     .succeeds = true},
    {.name = "DevShmIsFull",
     .settings = kHosts,  // For the namespaces that it needs.
     .program = InJob([](const Stage& s) { SumLarge(s.world); }),
     .succeeds = true,
     .variables = {{"OMPI_MCA_btl", "self,tcp"}},
     .wrapper =
         R"(unshare --map-root-user --mount sh -c 'mount -t tmpfs -o size=4k none /dev/shm && "$@"' sh "$@")"},
    {.name = "OneRankCannotShareMemory",
     .settings = kCpu | kHosts,
     .program =
         [] {
           const rlimit small = {64 << 20, 64 << 20};
           if (LaunchedRank() == 3) setrlimit(RLIMIT_FSIZE, &small);
           SumLarge(rw::Job().world());
         },
     .succeeds = true},
    {.name = "TenThousandGroupsLeakNothing",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       std::vector<float> values(5000);
       const auto churn = [&](int groups) {
         for (int i = 0; i < groups; ++i) {
           const rw::Communicator group = s.job.NewGroup(std::to_string(i), {1, 0});
           i % 50 == 0 ? group.AllReduceAsync(values).Wait() : group.AllReduce(values);
           s.job.DestroyGroup(group);
         }
         return std::pair(ResidentKilobytes(), CountOpenFiles(""));
       };
       const auto [memory, files] = churn(1000);
       const auto [later_memory, later_files] = churn(10'000);
       // A sanitizer holds on to freed memory.
       Expect(SANITIZED || later_memory - memory < 300, "memory stays flat");
       Expect(later_files == files, "no file stays open");
     }),
     .succeeds = true,
     .ranks = 2},

    {.name = "AdoptsACommunicatorAndLeavesMpiRunning",
     .settings = kCpu | kHosts | kGpu,
     .program =
         [] {
           int level = 0;
           MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
           MPI_Comm half = MPI_COMM_NULL;
           MPI_Comm_split(MPI_COMM_WORLD, LaunchedRank() % 2, -LaunchedRank(), &half);
           {
             const rw::Job job = rw::AdoptMpi(half);
             Expect(job.size() == 2 && job.rank() == 1 - LaunchedRank() / 2, "the adopted ranks");
             Expect(
                 rw::GetContext().device_id == std::atoi(std::getenv("OMPI_COMM_WORLD_LOCAL_RANK")),
                 "a GPU of its own");
             SumLarge(job.world());
           }
           MPI_Barrier(half);
           MPI_Finalize();
         },
     .succeeds = true},
    {.name = "FinalizesTheMpiThatItStartedAndMeetsAgainWithoutIt",
     .settings = kCpu | kHosts,
     .program =
         [] {
           rw::Job();
           int finalized = 0;
           MPI_Finalized(&finalized);
           Expect(finalized == 1, "MPI is finalized");
           for (int i = 0; i < 3; ++i) {
             const rw::Job job;
             SumLarge(job.world());
           }
         },
     .succeeds = true},
    {.name = "MpiWithoutThreads",
     .settings = kHosts | kGpuHosts,
     .program =
         [] {
           MPI_Init(nullptr, nullptr);
           InJob([](const Stage& s) {
             SumLarge(s.world);
             s.world.BarrierAsync().Wait();
             std::jthread([&] { s.world.Barrier(); }).join();
             // Rank 3 gets to the barrier only if MPI moves rank 0's message while that waits
             // there.
             MPI_Comm comm = rw::RawMpiComm(s.world);
             std::vector<char> bytes(16 << 20);
             MPI_Request send = MPI_REQUEST_NULL;
             if (s.rank == 0) MPI_Isend(bytes.data(), 16 << 20, MPI_CHAR, 3, 0, comm, &send);
             if (s.rank == 3)
               MPI_Recv(bytes.data(), 16 << 20, MPI_CHAR, 0, 0, comm, MPI_STATUS_IGNORE);
             s.world.Barrier();
             MPI_Wait(&send, MPI_STATUS_IGNORE);
           })();
           MPI_Finalize();
         },
     .succeeds = true},
});

}  // namespace
}  // namespace faults
