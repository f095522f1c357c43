#include "signals.h"

#include <Python.h>
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <csignal>
#include <ctime>

namespace rankwise::python::signals {
namespace {

using Handler = void (*)(int);

std::atomic<bool> arrived = false;
std::array<std::atomic<Handler>, NSIG> wrapped = {};

void Wrapper(int number) {
  wrapped[number].load()(number);
  arrived = true;  // After Python's own flag, which whoever sees this one is going to read.
}

bool IsPythons(Handler handler) {
  Dl_info home = {};
  Dl_info python = {};
  return dladdr(reinterpret_cast<void*>(handler), &home) != 0 &&
         dladdr(reinterpret_cast<void*>(&PyErr_CheckSignals), &python) != 0 &&
         home.dli_fbase == python.dli_fbase;
}

// Returns whether there were any.
bool WrapNewHandlers() {
  static std::array<Handler, NSIG> foreign = {};
  bool any = false;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action = {};
    if (sigaction(number, nullptr, &action) != 0 || (action.sa_flags & SA_SIGINFO) != 0) continue;
    const Handler handler = action.sa_handler;
    if (handler == SIG_DFL || handler == SIG_IGN || handler == Wrapper) continue;
    // faulthandler chains to the handler that it found, so wrapping it too would close a loop. It
    // alone among Python's handlers asks for SA_NODEFER.
    if (handler == foreign[number] || (action.sa_flags & SA_NODEFER) != 0 || !IsPythons(handler)) {
      foreign[number] = handler;
      continue;
    }
    wrapped[number] = handler;
    action.sa_handler = Wrapper;
    sigaction(number, &action, nullptr);
    any = true;
  }
  return any;
}

}  // namespace

bool TakeArrival(Search search) {
  static std::time_t searched = 0;
  const std::time_t now = std::time(nullptr);
  if (search == Search::kNow || now != searched) {
    searched = now;
    if (WrapNewHandlers()) arrived = true;
  }
  return arrived.load(std::memory_order_relaxed) && arrived.exchange(false);
}

}  // namespace rankwise::python::signals
