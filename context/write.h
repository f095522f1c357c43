#pragma once

#include <functional>
#include <string_view>

// Writes for which the file size limit, `ulimit -f`, is an error like a full disk. A plain write
// that reaches the limit raises SIGXFSZ, which by default ends the process.
namespace rankwise::internal {

// Runs `write`, which returns whether it succeeded and otherwise sets errno, and passes both on.
// The SIGXFSZ that it causes is discarded. The program's handlers and signal mask are unchanged.
bool WithoutFileSizeSignal(const std::function<bool()>& write);

// Returns whether all was written, and otherwise sets errno. It waits while a pipe is full.
bool WriteAll(int descriptor, std::string_view bytes);

}  // namespace rankwise::internal
