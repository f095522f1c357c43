#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <latch>
#include <thread>
#include <vector>

#include "runtime/cpu/cores.h"
#include "runtime/cpu/thread_pool.h"

namespace rankwise::internal {
namespace {

bool CoversEveryIndexOnce(int64_t count, int64_t grain) {
  std::vector<int> visits(count);
  std::atomic<bool> on_grain = true;
  ParallelFor(count, grain, [&](int64_t begin, int64_t end) {
    if (begin % grain != 0) on_grain = false;
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  });
  return on_grain && std::ranges::count(visits, 1) == count;
}

// Returns only if that many threads are in the loop at once.
void MeetInALoop(int threads) {
  std::latch everyone(threads);
  ParallelFor(threads, 1, [&](int64_t /*begin*/, int64_t /*end*/) { everyone.arrive_and_wait(); });
}

TEST(FairShare, DividesWhatRanksHaveInCommon) {
  EXPECT_EQ(FairShare({.own_cores = 16}), 16);
  EXPECT_EQ(FairShare({.own_cores = 16, .launcher_cores = 16, .local_ranks = 4}), 4);  // Unbound.
  EXPECT_EQ(FairShare({.own_cores = 8, .launcher_cores = 16, .local_ranks = 4}), 4);   // A socket.
  EXPECT_EQ(FairShare({.own_cores = 4, .launcher_cores = 16, .local_ranks = 4}), 4);   // Its own.
  EXPECT_EQ(FairShare({.own_cores = 1, .launcher_cores = 16, .local_ranks = 2}), 1);
  EXPECT_EQ(FairShare({.own_cores = 2, .launcher_cores = 2, .local_ranks = 7}), 1);
  EXPECT_EQ(FairShare({.own_cores = 64, .local_ranks = 2, .quota = 6}), 3);
}

TEST(FairShare, GivesWayToTheUserWithinTheMask) {
  EXPECT_EQ(FairShare({.own_cores = 16, .requested = 1}), 1);
  EXPECT_EQ(FairShare({.own_cores = 16, .local_ranks = 8, .requested = 6}), 6);
  EXPECT_EQ(FairShare({.own_cores = 4, .requested = 64}), 4);
}

TEST(ParseCpuQuota, ReadsWholeCores) {
  EXPECT_EQ(ParseCpuQuota("250000 100000"), 2);
  EXPECT_EQ(ParseCpuQuota("50000 100000"), 1);
  EXPECT_EQ(ParseCpuQuota("max 100000"), std::nullopt);
  EXPECT_EQ(ParseCpuQuota(""), std::nullopt);
}

TEST(ParallelFor, CoversEveryIndexOnceForCallersAtTheSameTime) {
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int count = 0; count < 500; ++count) EXPECT_TRUE(CoversEveryIndexOnce(count, 7));
    });
  }
}

TEST(ParallelFor, StaysOnAThreadThatIsBoundToOneCore) {
  std::jthread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    std::atomic<int> parts = 0;
    ParallelFor(1000, 1, [&](int64_t /*begin*/, int64_t /*end*/) { ++parts; });
    EXPECT_EQ(parts, 1);
  });
}

TEST(ParallelFor, UsesEveryCoreInAForkedChildToo) {
  MeetInALoop(UsableCores());
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(30);
    MeetInALoop(UsableCores());
    _exit(CoversEveryIndexOnce(1000, 3) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace rankwise::internal
