#pragma once

#include <functional>
#include <thread>

namespace rankwise::internal {

// Starts a thread with all signals blocked.
std::thread StartThread(const char* name, std::function<void()> body);

}  // namespace rankwise::internal
