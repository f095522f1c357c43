#pragma once

#include "bindings.h"
#include "rankwise/parallel/call_options.h"

namespace rankwise::python {

// The innermost line of Python that lies in no skipped folder or, with none, the innermost of all.
CallSite CallersSite();

void SkipFramesIn(nb::handle folder);

}  // namespace rankwise::python
