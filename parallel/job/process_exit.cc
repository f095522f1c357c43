#include "parallel/job/process_exit.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <mutex>

#include "context/log.h"
#include "runtime/helper_thread.h"

namespace rankwise::internal {

std::atomic<bool> in_forked_child = false;

namespace {

constexpr auto kFailedExitLimit = std::chrono::seconds(10);

struct State {
  std::mutex mutex;
  std::optional<std::string> cause;
  std::string who;
  ExitHooks::Leave leave;
  std::terminate_handler previous_terminate = nullptr;
};

State& TheState() {
  static State& state = *new State;  // Never destroyed: it is needed while statics are.
  return state;
}

template <class Field>
Field Read(Field State::* field) {
  const std::lock_guard lock(TheState().mutex);
  return TheState().*field;
}

void FlushOutput() {
  if (ftrylockfile(stdout) == 0) std::fflush(stdout);  // A stuck thread may hold the lock.
}

void LimitExit(int status) {
  StartThread("rankwise-exit", [=] {
    std::this_thread::sleep_for(kFailedExitLimit);
    _exit(status);
  }).detach();
}

void OnExit(int status, void* /*unused*/) {
  if (in_forked_child) return;
  const bool clean = status % 256 == 0;
  const ExitHooks::Leave leave = Read(&State::leave);
  if (leave && InsideCall::now()) {
    MarkJobFailed(Message("exit() was called in the middle of a call"));
  } else if (leave) {
    leave(clean ? std::nullopt : std::optional(fmt::format("is exiting with status {}", status)));
  }
  const std::optional<std::string> cause = Read(&State::cause);
  if (!cause) return;
  // CUDA's teardown may wait for a kernel that will never end.
  LimitExit(clean ? EXIT_FAILURE : status);
  if (!clean) return;
  Log(Message("{} exits with status 1, because the job has failed: {}", Read(&State::who),
              WithoutPrefix(cause->substr(0, cause->find('\n')))));
  // glibc goes on with the remaining handlers, so the program's files are still flushed.
  std::exit(EXIT_FAILURE);
}

// An uncaught exception unwinds nothing, so this runs with its thrower's locks held. Functions that
// throw under a lock which leaving the job needs therefore catch and rethrow.
[[noreturn]] void OnTerminate() {
  const ExitHooks::Leave leave = in_forked_child ? nullptr : Read(&State::leave);
  if (leave && std::current_exception()) {
    std::string what = "of an unknown type";
    bool is_ours = false;
    try {
      throw;
    } catch (const std::exception& error) {
      what = WithoutPrefix(error.what());
      is_ours = dynamic_cast<const Error*>(&error) != nullptr;
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
    Log(Message("{} has an uncaught exception: {}", Read(&State::who), what));
    FlushOutput();
    LimitExit(EXIT_FAILURE);
    leave(fmt::format("has an uncaught exception ({})", what.substr(0, what.find('\n'))));
    if (is_ours) _exit(EXIT_FAILURE);  // A stack trace would only bury the report.
  }
  TheState().previous_terminate();
  std::abort();
}

}  // namespace

void MarkJobFailed(const std::string& cause) {
  const std::lock_guard lock(TheState().mutex);
  if (!TheState().cause) TheState().cause = cause;
}

void EndProcess(std::string_view reason) {
  const std::optional<std::string> cause = Read(&State::cause);
  Log((cause ? *cause + '\n' : "") + Message("ending the job: {}", reason));
  FlushOutput();
  _exit(EXIT_FAILURE);
}

void BeforeMpiFinalize() {
  if (const ExitHooks::Leave leave = Read(&State::leave)) leave(std::nullopt);
  if (Read(&State::cause)) std::exit(EXIT_SUCCESS);  // OnExit() says why, and corrects the status.
}

void ThrowInForkedChild() {
  Throw<RuntimeError>("a forked child cannot use its parent's job, nor start one of its own");
}

ExitHooks::ExitHooks(std::string who, Leave leave) {
  State& state = TheState();
  // Exit handlers run in reverse, so this comes before those of CUDA and MPI, which started
  // earlier.
  static std::once_flag installed;
  std::call_once(installed, [&] {
    on_exit(OnExit, nullptr);
    pthread_atfork(nullptr, nullptr, [] {  // Takes no lock: its holder is not in the child.
      in_forked_child = TheState().leave || TheState().cause;
    });
    state.previous_terminate = std::set_terminate(OnTerminate);
  });
  const std::lock_guard lock(state.mutex);
  state.who = std::move(who);
  state.leave = std::move(leave);
}

ExitHooks::~ExitHooks() {
  const std::lock_guard lock(TheState().mutex);
  TheState().leave = nullptr;
}

}  // namespace rankwise::internal
