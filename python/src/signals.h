#pragma once

// Tells the main thread, without the GIL, whether Python may have a signal handler to run. Taking
// the GIL just to look would stall a call for as long as another thread keeps it, and its peers
// with it.
//
// Python has no such question, and swapping its wake-up descriptor around each call would cost more
// than a small call does. So its C handler is wrapped in one that also sets a flag.
//
// Only the main thread calls this, and only that thread can change Python's handlers.
namespace rankwise::python::signals {

// When to look for handlers that are not wrapped yet. It takes a system call for each signal.
enum class Search { kNow, kOnceASecond };

// Whether a signal has arrived since the last time. It is also true once for a new handler, whose
// signal may have come before it was wrapped.
bool TakeArrival(Search search);

}  // namespace rankwise::python::signals
