#include "parallel/job/process_exit.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <mutex>

#include "context/launcher_notes.h"
#include "context/log.h"
#include "context/mutex.h"
#include "context/write.h"
#include "parallel/order/lane.h"
#include "parallel/transport/mpi/mpi_library.h"
#include "rankwise/context/context.h"
#include "runtime/forks.h"
#include "runtime/running_time.h"
#include "runtime/start_thread.h"

namespace rankwise::internal {
namespace {

struct ExitState {
  bool ends_process = false;  // As the latest job has it.
  std::optional<ExitPolicy::Hooks> hooks;

  // These stay when a job that has failed is gone.
  std::string who;
  std::optional<Failure> cause;
  std::function<void()> await_peers;
};

struct SharedExitState {
  Mutex mutex;
  ExitState state RW_GUARDED_BY(mutex);
};

SharedExitState& Shared() {
  static auto& shared = *new SharedExitState;  // Never destroyed: it is needed while statics are.
  return shared;
}

ExitState CurrentState() {
  SharedExitState& shared = Shared();
  const Lock lock(shared.mutex);
  return shared.state;
}

void ChangeState(const std::function<void(ExitState&)>& change) {
  SharedExitState& shared = Shared();
  const Lock lock(shared.mutex);
  change(shared.state);
  SetProcessIsRank(shared.state.hooks || shared.state.cause);
}

void FlushOutput() {
  if (ftrylockfile(stdout) != 0) return;  // A stuck thread may hold the lock.
  WithoutFileSizeSignal([] { return std::fflush(stdout) == 0; });
  funlockfile(stdout);
}

// Runs once. A second thread that is ending the process waits for the first.
void AwaitPeers() {
  static std::once_flag awaited;
  FlushOutput();
  const std::function<void()> await_peers = CurrentState().await_peers;
  if (await_peers) std::call_once(awaited, await_peers);
}

// CUDA's teardown may wait for a kernel that will never end. The program's own exit handlers may be
// saving, though, so they get its grace.
void LimitExit(int status) {
  const Seconds deadline = RunningTime() + std::max(Seconds(10), GetContext().grace);
  try {
    StartThread("rankwise-exit", [=] {
      while (RunningTime() < deadline) std::this_thread::sleep_for(std::chrono::milliseconds(100));
      _exit(status);
    }).detach();
  } catch (const RuntimeError& error) {  // The exit goes on without a limit.
    Log(error.what());
  }
}

void OnExit(int status, void* /*unused*/) {
  if (in_forked_child || !CurrentState().ends_process) return;
  const bool clean = status % 256 == 0;
  if (const std::optional<ExitPolicy::Hooks> hooks = CurrentState().hooks;
      hooks && InsideCall::now()) {
    const Failure own = {.text = Message("exit() was called in the middle of a call")};
    ExitPolicy::NoteFailedJob(hooks->cause().value_or(own), nullptr);
  } else if (hooks) {
    hooks->leave(clean ? std::nullopt
                       : std::optional(fmt::format("is exiting with status {}", status)));
  }

  const ExitState state = CurrentState();
  if (!state.cause) return;
  if (clean) {
    const std::string_view cause = WithoutPrefix(state.cause->text);
    Log(Message("{} exits with status 1, because the job has failed: {}", state.who,
                cause.substr(0, cause.find('\n'))));
  }
  AwaitPeers();
  LimitExit(clean ? EXIT_FAILURE : status);
  // glibc goes on with the remaining handlers, so the program's files are still flushed.
  if (clean) std::exit(EXIT_FAILURE);
}

std::atomic<std::terminate_handler> previous_terminate = nullptr;

[[noreturn]] void OnTerminate() {
  if (!in_forked_child && std::current_exception() && CurrentState().ends_process) {
    std::string what = "of an unknown type";
    bool is_ours = false;
    try {
      std::rethrow_exception(std::current_exception());
    } catch (const std::exception& error) {
      what = WithoutPrefix(error.what());
      is_ours = dynamic_cast<const Error*>(&error) != nullptr;
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
    if (const std::optional<ExitPolicy::Hooks> hooks = CurrentState().hooks) {
      Log(Message("{} has an uncaught exception: {}", hooks->who, what));
      FlushOutput();
      hooks->leave_without_unwinding(
          fmt::format("has an uncaught exception ({})", what.substr(0, what.find('\n'))));
    } else if (is_ours || CurrentState().cause) {
      Log(Message("{}", what));
    }
    AwaitPeers();
    if (is_ours) _exit(EXIT_FAILURE);  // A stack trace would only bury the report.
  }
  if (const std::terminate_handler previous = previous_terminate) previous();
  std::abort();
}

// MPI_Finalize would wait for ranks that are not coming, so a process whose job has failed exits.
void BeforeMpiFinalize() {
  if (const std::optional<ExitPolicy::Hooks> hooks = CurrentState().hooks)
    hooks->leave(std::nullopt);
  const ExitState state = CurrentState();
  // OnExit() says why, and corrects the status.
  if (state.cause && state.ends_process) std::exit(EXIT_SUCCESS);
}

bool MayEndProcess() {
  try {
    return GetContext().end_process;
  } catch (const Error&) {  // A variable is wrong. Start-up throws that again, for the handler.
    return true;
  }
}

}  // namespace

ExitPolicy::ExitPolicy() {
  const bool ends_process = MayEndProcess();
  ChangeState([&](ExitState& state) { state.ends_process = ends_process; });
  static std::once_flag installed;
  if (ends_process)
    std::call_once(installed, [] { previous_terminate = std::set_terminate(OnTerminate); });
}

ExitPolicy::~ExitPolicy() {
  ChangeState([](ExitState& state) { state.hooks.reset(); });
}

FailureRecord::Subscriber ExitPolicy::Subscriber() {
  return {
      .failed =
          [](const Failure& failure) {
            TellLauncher(failure.type == Failure::Type::kPeer ? Note::kPeerFailed : Note::kFailed,
                         failure.text);
          },
      .told = [](Seconds grace) { TellLauncher(Note::kTold, fmt::format("{}", grace.count())); },
      .recovered = [] { TellLauncher(Note::kRecovered); },
      .stuck = EndProcess};
}

void ExitPolicy::Attach(Hooks hooks) {
  static std::once_flag installed;
  if (CurrentState().ends_process) std::call_once(installed, [] { on_exit(OnExit, nullptr); });
  mpi::SetFinalizeHook(BeforeMpiFinalize);
  ChangeState([&](ExitState& state) {
    state.who = hooks.who;
    state.hooks = std::move(hooks);
  });
}

void ExitPolicy::NoteFailedJob(const Failure& cause, std::function<void()> await_peers) {
  ChangeState([&](ExitState& state) {
    if (!state.ends_process) return;
    if (!state.cause) state.cause = cause;
    state.await_peers = std::move(await_peers);
  });
}

void ExitPolicy::EndProcess(std::string_view reason) {
  const ExitState state = CurrentState();
  if (!state.ends_process) return;
  const std::optional<Failure> cause = state.hooks ? state.hooks->cause() : std::nullopt;
  Log((cause ? cause->text + '\n' : "") + Message("ending the job: {}", reason));
  FlushOutput();
  _exit(EXIT_FAILURE);
}

}  // namespace rankwise::internal
