#pragma once

#include "rankwise/context/option_value.h"

namespace rankwise::internal {

// A clock that stands still while the process is suspended. Every deadline that can fail or end a
// job is on this clock, so that a job survives SIGSTOP, a debugger or a paused container.
//
// It takes a long gap between two readings for a suspension. So whoever measures with it must read
// it several times a second, unless the monitor is running, which does.
Seconds RunningTime();

}  // namespace rankwise::internal
