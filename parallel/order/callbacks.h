#pragma once

#include <functional>

// The process's threads for the callbacks of Work::OnEnd.
//
// Callbacks start in the order in which they are submitted, and normally one after another. But a
// callback may wait for a later one, so one that takes more than a moment lets the next start on
// another thread.
namespace rankwise::internal::callbacks {

// Each Submit() follows one Expect(), which throws if there is no thread and none can be started.
void Expect();
// `order` is the same for callbacks that all ranks submit in one order, and null for others.
void Submit(std::function<void()> callback, const void* order = nullptr);

// Whether this thread runs a callback while an earlier one of the same order has not returned.
bool IsOvertaking();

// Whether every callback that was expected has returned, but for one that this thread is running.
bool AllHaveReturned();

}  // namespace rankwise::internal::callbacks
