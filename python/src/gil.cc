#include "gil.h"

#include <unistd.h>

#include "rankwise/parallel/job.h"
#include "signals.h"

namespace rankwise::python {
namespace {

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
    if (current_stretch == nullptr) return {};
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
  // An arrival from before this call must not make its wait ask for the GIL.
  if (on_main_thread_ && signals::TakeArrival(signals::Search::kOnceASecond) &&
      PyErr_CheckSignals() != 0)
    throw nb::python_error();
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
  if (raised_ || !on_main_thread_ || !signals::TakeArrival(signals::Search::kNow))
    return std::nullopt;
  std::optional<std::string> name;
  TakeGil(thread_);
  if (PyErr_CheckSignals() != 0) name = Py_TYPE(raised_.emplace().value().ptr())->tp_name;
  thread_ = PyEval_SaveThread();
  return name;
}

}  // namespace rankwise::python
