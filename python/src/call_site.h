#pragma once

#include "bindings.h"
#include "rankwise/parallel/call_options.h"

namespace rankwise::python {

// The innermost line that is not skipped, of this thread or else of the main one.
CallSite CallersSite();

void SkipFramesIn(nb::handle path);  // A folder or a file.

}  // namespace rankwise::python
