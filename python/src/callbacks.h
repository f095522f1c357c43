#pragma once

#include "bindings.h"
#include "rankwise/parallel/work.h"

namespace rankwise::python {

// Keeps Rankwise's threads out of Python once the interpreter ends, which would crash the process.
void StopCallbacksAtExit(nb::module_& module);

// Work::OnEnd for a Python function. What that raises is printed, as for a thread.
void CallOnEnd(const Work& work, const nb::callable& callback);

}  // namespace rankwise::python
