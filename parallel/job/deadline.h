#pragma once

#include <functional>
#include <string>

#include "rankwise/context/option_value.h"
#include "runtime/helper_thread.h"

namespace rankwise::internal {

// Bounds a blocking call into MPI or NCCL, which nothing can interrupt. While it lives, it prints
// `describe()` after `warn_after`, and ends the process at `timeout`.
class Deadline {
 public:
  Deadline(Seconds warn_after, Seconds timeout, std::function<std::string()> describe);

 private:
  HelperThread thread_;
};

}  // namespace rankwise::internal
