#include "runtime/start_thread.h"

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <utility>

#include "context/log.h"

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
  try {
    return std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    Throw<RuntimeError>("cannot start the thread {}: {}. Check `ulimit -u` and `ulimit -v`", name,
                        error.what());
  }
}

}  // namespace rankwise::internal
