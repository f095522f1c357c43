#pragma once

#include <string>
#include <vector>

#include "launch/text.h"

namespace rankwise::launch {

// What `rankwise info` has found so far.
struct Findings {
  Rows facts;
  Rows places;
  std::vector<std::string> problems;  // Each with its remedy.
};

// Its part on how ranks would start and meet: MPI, the launcher, the allocation and the network.
void CheckLaunching(Findings& findings);

}  // namespace rankwise::launch
