// A program that has been told of a failure gets to save, and its memory is its own again.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "rankwise/parallel/interop.h"
#include "tests/faults/scenario.h"

namespace faults {
namespace {

// mpirun kills the other ranks within 4 s of the first bad exit.
constexpr double kSaveSeconds = 6;
const std::map<std::string, std::string> kLongGrace = {{"RANKWISE_GRACE", "60"}};

void Save(int rank, double seconds = kSaveSeconds) {
  if (rank != 0) return;
  Sleep(seconds);
  Say("rank 0 has saved");
}

void Disagree(const rw::Communicator& group) {
  group.AllReduce(Stage::Floats(group.rank() == 3 ? 7 : 8));
  group.Synchronize();
}

// Rank 3 does `fault`. The others catch the error of their next call, and rank 0 saves.
Scenario SaveAfter(const std::string& name, const std::function<void(const Stage&)>& fault) {
  const auto program = InJob([=](const Stage& s) {
    if (s.guilty) return fault(s);
    Catching([&] { s.world.AllReduce(s.Floats(8)), s.world.Synchronize(); });
    Save(s.rank);
  });
  return {.name = "SaveAfter" + name,
          .program = program,
          .printed = {"rank 0 caught", "rank 0 has saved"},
          .variables = kLongGrace};
}

// Stops this process for a while when it first touches the page that holds `address`.
void FreezeAt(void* address) {
  static void* page = nullptr;
  page = static_cast<std::byte*>(address) - reinterpret_cast<uintptr_t>(address) % getpagesize();
  std::signal(SIGSEGV, [](int) {
    sleep(5);
    mprotect(page, 1, PROT_READ | PROT_WRITE);  // NOLINT(bugprone-signal-handler)
  });
  mprotect(page, 1, PROT_NONE);
}

// Rank 1 freezes while it writes its part of `call` into rank 0's tensor, at the given share of it.
Scenario FrozenWriter(const std::string& name, double share,
                      const std::function<void(const Stage&, const rw::Tensor&)>& call) {
  const auto program = InJob([=](const Stage& s) {
    constexpr int64_t kCount = 4 << 20;
    const rw::Tensor tensor = s.world.NewTensor({kCount + 100}, rw::DType::kFloat32);
    const std::span values(tensor.data<float>(), tensor.size());
    std::ranges::fill(values, 1);
    s.world.Barrier();
    if (s.rank == 0) s.world.set_timeout(rw::Seconds(1));
    if (s.rank == 1) FreezeAt(&values[static_cast<size_t>(share * kCount)]);
    Catching([&] { call(s, tensor.Slice(0, kCount)); });
    if (s.rank == 1) return;
    Expect(values.back() == 1, "the rest of the tensor keeps its values");
    std::ranges::fill(values, 7);
    Sleep(6);
    Expect(std::ranges::count(values, 7) == tensor.size(), "no peer writes after the error");
    Say("checked");
  });
  return {.name = "FrozenPeerDoesNotWriteAfter" + name,
          .settings = kCpu,
          .program = program,
          .caught = {"TimeoutError"},
          .printed = {"checked"},
          .variables = kLongGrace,
          .ranks = 2};
}

const bool kSavesAdded = Register({
    SaveAfter("AMismatch", [](const Stage& s) { Disagree(s.world); }),
    SaveAfter("APeersUncaughtException", [](const Stage&) { throw std::logic_error("bad batch"); }),
    SaveAfter("APeersExit", [](const Stage&) { std::exit(7); }),
    SaveAfter("APeerGivesUp", [](const Stage& s) { s.job.Abandon("no data"); }),

    {.name = "SaveOutsideTheJobsScope",
     .program =
         [] {
           Catching([] { Disagree(rw::Job().world()); });
           Save(LaunchedRank());
         },
     .printed = {"rank 0 has saved"},
     .variables = kLongGrace},

    // The others have waited out nearly all of their own grace when rank 0 is told.
    {.name = "GraceCountsFromTheTelling",
     .settings = kCpu | kHosts,
     .program = InJob([](const Stage& s) {
       if (s.guilty) return s.job.Abandon("no data");
       if (s.rank == 0) Sleep(7);
       Catching([&] { s.world.Barrier(); });
       Save(s.rank, 8);
     }),
     .printed = {"rank 0 has saved", "so the others get 9 s (`grace`)"},
     .variables = {{"RANKWISE_GRACE", "9"}}},

    {.name = "RankThatIsNeverToldWaitsForASave",
     .settings = kCpu | kGpu,
     .program = InJob([](const Stage& s) {
       // On the GPU, a call of a new size would be checked before it returns.
       for (const int count : {7, 8}) s.world.AllReduce(s.Floats(count));
       const rw::Work work = s.world.AllReduceAsync(s.Floats(s.guilty ? 7 : 8));
       if (s.guilty) Sleep(80);
       Sleep(5);
       Catching([&] { work.Synchronize(); });
       Save(s.rank, 6);
     }),
     .printed = {"rank 0 has saved"},
     .variables = {{"RANKWISE_GRACE", "7"}}},

    {.name = "GraceHasAnEnd",
     .program = InJob([](const Stage& s) {
       Catching([&] { Disagree(s.world); });
       Save(s.rank, 80);
     }),
     .printed = {"at the end of the job", "rank 0 on "},
     .not_printed = {"has saved"},
     .variables = {{"RANKWISE_GRACE", "4"}}},

    // Rank 0 waits for rank 2, which is busy, and so hears of rank 3 only when that one gives up.
    {.name = "SaveAfterLateNews",
     .settings = kCpu | kHosts,
     .program = InJob([](const Stage& s) {
       if (s.guilty) return s.job.Abandon("planted");
       if (s.rank != 0) return Sleep(80);
       Catching([&] { s.world.Recv(s.Floats(1), {.peer = 2}); });
       Save(s.rank);
     }),
     .printed = {"rank 0 caught PeerError", "rank 0 has saved"},
     .variables = {{"RANKWISE_GRACE", "8"}}},

    // Rank 0 is told late, and MPI has served only to meet.
    {.name = "SaveWithoutThreadsInMpi",
     .settings = kCpu | kHosts,
     .program =
         [] {
           int level = 0;
           MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
           rw::Job job;
           if (job.rank() == 3) return job.Abandon("planted");
           if (job.rank() == 0) Sleep(8);
           Catching([&] { job.world().Barrier(); });
           Save(job.rank(), 10);
         },
     .printed = {"rank 0 caught PeerError", "rank 0 has saved"},
     .variables = {{"RANKWISE_GRACE", "11"}}},

    {.name = "GradientsAreLeftAloneOnceTheirGroupHasFailed",
     .settings = kCpu,
     .program = InJob([](const Stage& s) {
       const rw::Communicator side = s.job.NewGroup("side", {0, 1, 2, 3});
       const std::vector gradients = {s.Floats(1 << 20), s.Floats(1 << 20)};
       {
         rw::GradientBuckets buckets(side, {gradients.begin(), gradients.end()},
                                     {.op = rw::ReduceOp::kSum});
         if (s.guilty) Sleep(3);
         Catching([&] {
           buckets.MarkReady(1);
           side.Barrier({.timeout = rw::Seconds(1)});
         });
         Catching([&] { buckets.MarkReady(0), buckets.Finish(); });
         std::ranges::fill(std::span(gradients[1].data<float>(), 1 << 20), 7);
         s.world.Barrier();
       }
       Expect(gradients[1].ToVector<float>() == std::vector<float>(1 << 20, 7),
              "nothing is written");
       s.job.DestroyGroup(side);
     }),
     .succeeds = true,
     .caught = Everyone("TimeoutError")},

    FrozenWriter("AReduction", 0.75,
                 [](const Stage& s, const rw::Tensor& data) { s.world.AllReduce(data); }),
    FrozenWriter(
        "ABroadcast", 0.25,
        [](const Stage& s, const rw::Tensor& data) { s.world.Broadcast(data, {.root = 1}); }),
    FrozenWriter("AReceive", 0.25,
                 [](const Stage& s, const rw::Tensor& data) {
                   s.rank == 0 ? s.world.Recv(data, {.peer = 1}) : s.world.Send(data, {.peer = 0});
                 }),

    // Rank 3 fails the group while its peers' large messages to it are under way.
    {.name = "RanksAreToldInTheMiddleOfALargeCall",
     .settings = kHosts,
     .program = InJob([](const Stage& s) {
       const rw::Tensor from = s.Floats(1 << 23);
       const rw::Tensor to = s.Floats(1 << 23);
       for (int i = 0; i < 1000; ++i) s.world.AllToAllAsync(from, to);
       if (s.guilty) Sleep(0.5), s.job.Abandon("no data");
     }),
     .caught = AllButRank3("PeerError"),
     .not_printed = {"MPI still holds"},
     .variables = kLongGrace},

    {.name = "LibraryThatMayNotEndTheProcess",
     .settings = kCpu | kHosts,
     .program =
         [] {
           int level = 0;
           MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
           const std::terminate_handler before = std::get_terminate();
           rw::SetContext({.end_process = false, .grace = 0.5});
           {
             const rw::Job job;
             Expect(std::get_terminate() == before, "no terminate handler is installed");
             const rw::Communicator group = job.world();
             const rw::Work work = group.AllReduceAsync(Stage::Floats(job.rank()));
             Sleep(3);
             rw::SetContext({.grace = 60});
             Catching([&] { work.Wait(); });
           }
           Expect(rw::AllReduceValue(rw::Job().world(), 1) == 4, "a later job works");
           MPI_Finalize();
         },
     .succeeds = true,
     .caught = Everyone("MismatchError"),
     .not_printed = {"ending the job", "exits with status"}},

    {.name = "UncaughtErrorAtStartUp",
     .settings = kCpu,
     .program = [] { const rw::Job job; },
     .status = 1,
     .printed = {"cannot run on Ascend"},
     .not_printed = {"terminate called", "Abort"},
     .variables = {{"RANKWISE_DEVICE_TARGET", "Ascend"}}},

    {.name = "UncaughtErrorOfAVariable",
     .settings = kCpu,
     .program = [] { const rw::Job job; },
     .status = 1,
     .printed = {"rankwise: RANKWISE_GRACE must be 0 or more"},
     .not_printed = {"terminate called", "Abort"},
     .variables = {{"RANKWISE_GRACE", "-1"}}},

    {.name = "UncaughtErrorOfTheContext",
     .settings = kCpu,
     .program =
         [] {
           const rw::Job job;
           job.rank() == 3 ? rw::SetContext({.device_id = 9})
                           : Catching([&] { job.world().Barrier(); });
         },
     .caught = AllButRank3("PeerError"),
     .printed = {"has an uncaught exception (device_id must stay"}},
});

}  // namespace
}  // namespace faults
