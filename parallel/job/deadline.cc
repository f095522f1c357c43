#include "parallel/job/deadline.h"

#include "context/log.h"
#include "parallel/job/process_exit.h"

namespace rankwise::internal {

Deadline::Deadline(Seconds warn_after, Seconds timeout, std::function<std::string()> describe)
    : thread_("rankwise-guard", [=, describe = std::move(describe)](HelperThread& thread) {
        const Clock::time_point start = Clock::now();
        bool warned = false;
        while (thread.Sleep(std::chrono::milliseconds(100))) {
          const Seconds waited = Clock::now() - start;
          if (waited >= timeout) {
            const std::string state = describe();
            // Other ranks are describing theirs, in which this one must not look gone.
            std::this_thread::sleep_for(std::chrono::milliseconds(500));
            EndProcess(fmt::format("timed out after {:.1f} s: {}", waited.count(), state));
          }
          if (waited >= warn_after && !std::exchange(warned, true)) {
            Log(Message("after {:.1f} s, {}", waited.count(), describe()));
          }
        }
      }) {}

}  // namespace rankwise::internal
