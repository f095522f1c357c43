// Jobs that run into a limit of the system's or of MPI's.

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <thread>

#include "rankwise/parallel/interop.h"
#include "tests/faults/scenario.h"

namespace faults {
namespace {

// No system grants a stack of this size.
void RefuseNewThreads() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{1} << 60);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

// A sanitizer reserves terabytes, and makes its own stacks.
constexpr unsigned kUnlessSanitized = SANITIZED ? 0 : ~0U;

const bool kLimitsAdded = Register({
    {.name = "AddressSpaceIsLimited",
     .settings = kCpu & kUnlessSanitized,
     .program =
         [] {
           const rlim_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) + (rlim_t{2} << 30);
           const rlimit limit = {bytes, bytes};
           setrlimit(RLIMIT_AS, &limit);
           const rw::Job job;
           const rw::Tensor sum = job.world().NewTensor({1 << 24}, rw::DType::kInt32);
           sum.data<int>()[sum.size() - 1] = 1;
           job.world().AllReduce(sum);
           Expect(sum.data<int>()[sum.size() - 1] == 4, "the sum");
           Expect(mmap(nullptr, size_t{4} << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
                      MAP_FAILED,
                  "the program can reserve 4 GiB");
         },
     .succeeds = true},

    {.name = "TensorsOutgrowTheFileSizeLimit",
     .settings = kCpu,
     .program =
         [] {
           const rlimit limit = {300 << 20, 300 << 20};
           setrlimit(RLIMIT_FSIZE, &limit);
           const rw::Job job;
           std::vector<rw::Tensor> tensors(8);
           for (rw::Tensor& tensor : tensors)
             tensor = job.world().NewTensor({64 << 20}, rw::DType::kInt8);
           tensors.back().data<int8_t>()[0] = 1;
           job.world().AllReduce(tensors.back().Slice(0, 1 << 20));
           Expect(tensors.back().data<int8_t>()[0] == 4, "the sum");
         },
     .succeeds = true},

    {.name = "NoThreadCanBeStarted",
     .settings = (kCpu | kHosts) & kUnlessSanitized,
     .program = InJob([](const Stage& s) {
       RefuseNewThreads();
       if (s.guilty) Sleep(0.5);
       s.world.Broadcast(s.Floats(4), {.root = 0});
       Sleep(0.3);
       Catching([&] { s.world.BarrierAsync(); });
       Catching([&] { rw::Work().OnEnd([] {}); });
       s.world.Barrier();
     }),
     .succeeds = true,
     .caught = Everyone("RuntimeError: rankwise: cannot start the thread rankwise-group"),
     .printed = {"cannot start the thread rankwise-call"}},

    {.name = "NoThreadCanBeStartedForTheJob",
     .settings = kCpu & kUnlessSanitized,
     .program =
         [] {
           int level = 0;
           MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
           if (LaunchedRank() == 3) RefuseNewThreads();
           Catching([] { const rw::Job job; });
         },
     .caught = {"PeerError", "PeerError", "PeerError", "RuntimeError"},
     .printed = {"could not start (cannot start the thread"}},

    {.name = "JobOnAnotherThreadThanFunneledMpis",
     .settings = kCpu,
     .program =
         [] {
           int level = 0;
           MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
           std::thread([] {
             Catching([] { const rw::Job job; });
             Catching([] { rw::AdoptMpi(MPI_COMM_WORLD); });
           }).join();
           Expect(rw::AllReduceValue(rw::Job().world(), 1) == 4, "a job on MPI's thread works");
           MPI_Finalize();
         },
     .succeeds = true,
     .caught = Everyone("RuntimeError: rankwise: making a Job on a thread other than")},
});

}  // namespace
}  // namespace faults
