#pragma once

#include <exception>
#include <optional>
#include <string>
#include <type_traits>

#include "bindings.h"

namespace rankwise::python {

// From now on, long waits on the main thread run Python's signal handlers.
void AnswerSignalsInWaits();
unsigned long MainThread();  // Its ident.

// A stretch of this thread's time without the GIL.
class Unlocked {
 public:
  Unlocked();
  ~Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

  // Takes the GIL back. Throws what a signal handler raised meanwhile, or else `error`, if any.
  void Finish(const std::exception_ptr& error);

  // Names the exception, if a handler raises one.
  std::optional<std::string> RunSignalHandlers();

 private:
  PyThreadState* thread_ = nullptr;
  bool on_main_thread_ = PyThread_get_thread_ident() == MainThread();
  std::optional<nb::python_error> raised_;
};

// Runs `body`, which must not touch Python's objects. Whatever may wait, or take a lock that a
// waiting thread holds, goes through here.
template <class Body>
auto WithoutGil(const Body& body) {
  using Result = decltype(body());
  if constexpr (std::is_void_v<Result>) {
    std::exception_ptr error;
    Unlocked unlocked;
    try {
      body();
    } catch (...) {
      error = std::current_exception();
    }
    unlocked.Finish(error);
  } else {
    std::optional<Result> result;
    WithoutGil([&] { result.emplace(body()); });
    return std::move(*result);
  }
}

}  // namespace rankwise::python
