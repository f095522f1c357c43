#include "gil.h"

#include <unistd.h>

#include "rankwise/parallel/job.h"

namespace rankwise::python {
namespace {

// Each check takes the GIL from the program's other threads.
constexpr auto kSignalCheckInterval = std::chrono::milliseconds(50);

unsigned long main_thread = 0;
thread_local Unlocked* current_stretch = nullptr;

// Before 3.14, Python unwinds a daemon thread that asks for the GIL once shutdown has begun.
// Our callers' destructors need the GIL, so such a thread stays here until the process ends.
void TakeGil(PyThreadState* thread) {
  struct Trap {
    bool armed = true;
    ~Trap() {
      while (armed) pause();  // NOLINT(bugprone-infinite-loop)
    }
  } trap;
  PyEval_RestoreThread(thread);
  trap.armed = false;
}

}  // namespace

void AnswerSignalsInWaits() {
  const nb::object thread = nb::module_::import_("threading").attr("main_thread")();
  main_thread = nb::cast<unsigned long>(thread.attr("ident"));
  SetInterruptCheck([]() -> std::optional<std::string> {
    if (current_stretch == nullptr || PyThread_get_thread_ident() != main_thread) return {};
    return current_stretch->RunSignalHandlers();
  });
}

unsigned long MainThread() { return main_thread; }

Unlocked::Unlocked() {
  if (current_stretch != nullptr) {
    Throw<RuntimeError>(
        "a signal handler cannot call Rankwise while the call that it interrupted is waiting; "
        "have it set a flag, or raise an exception");
  }
  current_stretch = this;
  thread_ = PyEval_SaveThread();
}

Unlocked::~Unlocked() { current_stretch = nullptr; }

void Unlocked::Finish(const std::exception_ptr& error) {
  TakeGil(thread_);
  if (raised_) throw std::move(*raised_);
  if (error) std::rethrow_exception(error);
}

std::optional<std::string> Unlocked::RunSignalHandlers() {
  const internal::Clock::time_point now = internal::Clock::now();
  if (raised_ || now < next_check_) return std::nullopt;
  next_check_ = now + kSignalCheckInterval;
  std::optional<std::string> name;
  TakeGil(thread_);
  if (PyErr_CheckSignals() != 0) name = Py_TYPE(raised_.emplace().value().ptr())->tp_name;
  thread_ = PyEval_SaveThread();
  return name;
}

}  // namespace rankwise::python
