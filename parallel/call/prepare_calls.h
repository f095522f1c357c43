#pragma once

#include <span>
#include <string_view>

#include "rankwise/parallel/call.h"

namespace rankwise::internal {

struct Member {
  std::string_view group;
  int rank;
  int size;
  Seconds timeout = kForever;  // The group's.
  bool stays_open = false;     // The call is asynchronous, and later ones do not wait for it.
};

// Checks the arguments of calls that are issued together, and makes them ready for a backend:
//  - signatures are complete;
//  - views that this rank does not use are empty;
//  - each has its timeout;
//  - sends and receives come first.
void PrepareCalls(std::span<CallData> calls, const Member& member);

}  // namespace rankwise::internal
