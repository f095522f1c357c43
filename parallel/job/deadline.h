#pragma once

#include <functional>
#include <optional>
#include <string>

#include "rankwise/context/option_value.h"
#include "runtime/helper_thread.h"

namespace rankwise::internal {

// Bounds a step of start-up or shutdown that blocks, perhaps inside MPI or NCCL, where nothing can
// interrupt it. While it lives, it prints `describe()` after the context's warn_after, and at the
// timeout asks the ExitPolicy to end the process.
//
// It also calls `describe()` once a second, so that this can remember what it has seen.
class Deadline {
 public:
  Deadline(Seconds timeout, std::function<std::string()> describe);

 private:
  std::optional<HelperThread> thread_;
};

}  // namespace rankwise::internal
