#include "runtime/start_thread.h"

#include <pthread.h>

#include <csignal>
#include <utility>

namespace rankwise::internal {

std::thread StartThread(const char* name, std::function<void()> body) {
  // A thread inherits its mask, so this leaves no moment at which it could take a signal.
  struct Masked {
    Masked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~Masked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t before{};
  } const masked;
  return std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

}  // namespace rankwise::internal
