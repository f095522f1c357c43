#include "parallel/job/deadline.h"

#include "context/log.h"
#include "parallel/job/process_exit.h"
#include "rankwise/context/context.h"
#include "runtime/running_time.h"

namespace rankwise::internal {

Deadline::Deadline(Seconds timeout, std::function<std::string()> describe) {
  const auto watch = [timeout, warn_after = GetContext().warn_after,
                      describe = std::move(describe)](HelperThread& thread) {
    const Seconds start = RunningTime();
    bool warned = false;
    for (int ticks = 1; thread.Sleep(std::chrono::milliseconds(100)); ++ticks) {
      const Seconds waited = RunningTime() - start;
      if (waited >= timeout) {
        const std::string reason =
            fmt::format("timed out after {:.1f} s: {}", waited.count(), describe());
        ExitPolicy::EndProcess(reason);
        return Log(Message("{}\n  end_process is off, so it goes on waiting", reason));
      }
      if (waited >= warn_after && !std::exchange(warned, true)) {
        Log(Message("after {:.1f} s, {}", waited.count(), describe()));
      } else if (ticks % 10 == 0) {
        describe();
      }
    }
  };
  try {
    thread_.emplace("rankwise-guard", watch);
  } catch (const RuntimeError& error) {  // The step is still worth taking, without a bound.
    Log(error.what());
  }
}

}  // namespace rankwise::internal
