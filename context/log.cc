#include "context/log.h"

#include <unistd.h>

#include "context/write.h"

namespace rankwise::internal {

void Log(std::string_view message) {
  // Not through stdio: a thread that is stuck may hold its lock.
  WriteAll(STDERR_FILENO, std::string(message) + '\n');
}

}  // namespace rankwise::internal
