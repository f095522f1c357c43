#pragma once

#include "rankwise/rankwise.h"

// The job of a test program whose ranks all run the same tests, on the context's target.
rankwise::Job& TheJob();

inline bool OnGpu() { return TheJob().location() == rankwise::Location::kGpu; }
