// What the runtime does when the process is in trouble. Each case runs in a child of its own.

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "context/write.h"
#include "rankwise/context/context.h"
#include "rankwise/runtime/trace_range.h"
#include "runtime/observe/dumper.h"
#include "runtime/observe/tracer.h"

namespace rankwise::internal {
namespace {

// Runs `body` where nothing catches, under a handler that closes the outputs as a Job's does.
void RunUncaught(void (*body)()) {
  alarm(60);  // This turns a deadlock into a failure.
  std::set_terminate([] {
    trace::End({});
    dump::FlushAndReport({});
    _exit(7);
  });
  std::thread(body).join();
}

TEST(Terminate, FindsTheTracerUnlocked) {
  const auto open_in_vain = [] {
    SetContext(
        {.enable_profiling = true, .profiling_options = R"({"result_path": "/dev/null/x"})"});
    const TraceRange range("first");
  };
  EXPECT_EXIT(RunUncaught(open_in_vain), testing::ExitedWithCode(7), "");
}

TEST(Terminate, FindsTheDumperUnlocked) {
  const auto dump_in_vain = [] {
    SetContext({.enable_dump = true, .save_dump_path = "/dev/null/x"});
    if (dump::Selects("call", "")) dump::Reserve("call", "", {}, std::vector{1});
    dump::ThrowIfFailed();
  };
  EXPECT_EXIT(RunUncaught(dump_in_vain), testing::ExitedWithCode(7), "");
}

TEST(FileSizeLimit, StillSignalsTheProgramsOwnWrites) {
  const auto write_twice = [] {
    static volatile sig_atomic_t signals = 0;
    std::signal(SIGXFSZ, [](int) { signals = signals + 1; });
    const int file = fileno(std::tmpfile());
    const rlimit one_byte = {1, 1};
    setrlimit(RLIMIT_FSIZE, &one_byte);
    const bool quiet = !WriteAll(file, "ab") && errno == EFBIG && signals == 0;
    _exit(quiet && write(file, "b", 1) < 0 && signals == 1 ? 0 : 1);
  };
  EXPECT_EXIT(write_twice(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace rankwise::internal
