#include "callbacks.h"

#include <pthread.h>

#include <atomic>
#include <thread>
#include <utility>

#include "gil.h"
#include "rankwise/context/context.h"

namespace rankwise::python {
namespace {

// A callback counts itself and then looks at the flag, while the exit does it the other way round.
std::atomic<int> running_callbacks = 0;
std::atomic<bool> python_is_ending = false;

// A ticket lock around taking the GIL, which is not fair, so that callbacks start in their order.
std::atomic<uint64_t> arrived = 0;
std::atomic<uint64_t> admitted = 0;

void AwaitRunningCallbacks() {
  if (running_callbacks == 0) return;  // Reading the context would throw if a variable is bad.
  const auto warn_at = std::chrono::steady_clock::now() + GetContext().warn_after;
  for (bool warned = false; running_callbacks > 0;) {
    {
      const nb::gil_scoped_release released;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    if (PyErr_CheckSignals() != 0) {
      python_is_ending = true;
      throw nb::python_error();
    }
    if (std::chrono::steady_clock::now() > warn_at && !std::exchange(warned, true))
      PySys_WriteStderr("rankwise: Python's exit is waiting for a callback of Work.on_end\n");
  }
}

void Invoke(nb::handle callback) {
  try {
    callback();
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(callback);
  }
}

}  // namespace

void StopCallbacksAtExit(nb::module_& module) {
  module.def("python_is_ending", [] { return python_is_ending.load(); });
  pthread_atfork(nullptr, nullptr, [] {
    running_callbacks = 0;
    admitted = arrived.load();
  });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    AwaitRunningCallbacks();  // One of them may need a later one, so those are still let in.
    python_is_ending = true;
    AwaitRunningCallbacks();
  }));
}

void CallOnEnd(const Work& work, const nb::callable& callback) {
  if (python_is_ending) {  // The caller is an atexit function, and no other thread may run Python.
    try {
      WithoutGil([&] { work.Synchronize(); });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): The callback asks again.
    }
    return Invoke(callback);
  }
  // The reference is given up by hand, since only a thread that has the GIL may do that.
  const auto run = [function = nb::handle(callback)] {
    ++running_callbacks;
    if (!python_is_ending) {
      const uint64_t ticket = arrived++;
      for (uint64_t now = admitted; now != ticket; now = admitted) admitted.wait(now);
      const nb::gil_scoped_acquire acquired;
      ++admitted;
      admitted.notify_all();
      Invoke(function);
      function.dec_ref();
    }
    --running_callbacks;
  };
  callback.inc_ref();
  try {
    WithoutGil([&] { work.OnEnd(run); });
  } catch (const Error&) {
    callback.dec_ref();
    throw;
  }
}

}  // namespace rankwise::python
