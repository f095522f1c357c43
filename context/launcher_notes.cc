#include "context/launcher_notes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "context/log.h"

namespace rankwise::internal {
namespace {

constexpr size_t kMaxTextBytes = 400;

// The inode tells the pipe from what the same path means in another container.
std::string AddressOf(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISFIFO(status.st_mode)) return "";
  return fmt::format("{}:{}", path, status.st_ino);
}

}  // namespace

std::string NotePipeAddress(int descriptor) {
  return AddressOf(fmt::format("/proc/{}/fd/{}", getpid(), descriptor));
}

void TellLauncher(Note note, std::string_view text) {
  const char* const variable = std::getenv(kNotePipeVariable);
  const std::string address = variable == nullptr ? "" : variable;
  const std::string path = address.substr(0, address.find(':'));
  if (address.empty() || AddressOf(path) != address) return;
  // Open for reading too, so that the write cannot raise SIGPIPE.
  const int pipe = open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC);
  if (pipe < 0) return;
  text = WithoutPrefix(text);
  const std::string line = fmt::format("{}{}\n", static_cast<char>(note),
                                       text.substr(0, std::min(text.find('\n'), kMaxTextBytes)));
  std::ignore = write(pipe, line.data(), line.size());
  close(pipe);
}

}  // namespace rankwise::internal
