#pragma once

#include <functional>
#include <thread>

namespace rankwise::internal {

// Starts a thread with all signals blocked. Throws a RuntimeError if the system refuses.
std::thread StartThread(const char* name, std::function<void()> body);

}  // namespace rankwise::internal
