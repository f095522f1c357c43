#include "context/log.h"

#include <unistd.h>

#include <cerrno>

namespace rankwise::internal {

void Log(std::string_view message) {
  // Not through stdio: a thread that is stuck may hold its lock.
  const std::string line = std::string(message) + '\n';
  while (write(STDERR_FILENO, line.data(), line.size()) < 0 && errno == EINTR) {
  }
}

}  // namespace rankwise::internal
