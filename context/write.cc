#include "context/write.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>

namespace rankwise::internal {

// The kernel sends the signal to the thread that writes, so it is enough to block it here.
bool WithoutFileSizeSignal(const std::function<bool()>& write) {
  sigset_t signal;
  sigemptyset(&signal);
  sigaddset(&signal, SIGXFSZ);
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, &signal, &mask);
  // A signal that is pending already is the program's own, and must stay pending.
  sigset_t pending;
  sigpending(&pending);

  const bool written = write();
  const int error = errno;
  if (!written && error == EFBIG && sigismember(&pending, SIGXFSZ) == 0) {
    const timespec no_wait = {};
    sigtimedwait(&signal, nullptr, &no_wait);
  }
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  errno = error;
  return written;
}

bool WriteAll(int descriptor, std::string_view bytes) {
  return WithoutFileSizeSignal([descriptor, &bytes] {
    while (!bytes.empty()) {
      if (const ssize_t count = write(descriptor, bytes.data(), bytes.size()); count >= 0) {
        bytes.remove_prefix(count);
      } else if (errno == EAGAIN) {
        pollfd room = {descriptor, POLLOUT, 0};
        poll(&room, 1, -1);
      } else if (errno != EINTR) {
        return false;
      }
    }
    return true;
  });
}

}  // namespace rankwise::internal
