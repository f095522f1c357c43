#pragma once

#include <span>
#include <string_view>

#include "rankwise/parallel/call.h"

namespace rankwise::internal {

struct Member {
  std::string_view group;
  int rank;
  int size;
};

// Checks the arguments of calls that are issued together, and makes them ready for a backend:
//  - signatures are complete;
//  - views that this rank does not use are empty;
//  - sends and receives come first;
//  - each table of counts has become the size + 1 offsets of the parts.
void PrepareCalls(std::span<CallData> calls, const Member& member);

}  // namespace rankwise::internal
