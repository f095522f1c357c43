#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

// The ways in which a process leaves a job without running ~Job, and its exit status.
namespace rankwise::internal {

// From now on, the process does not exit with 0, and its exit does not take long.
void MarkJobFailed(const std::string& cause);

// Prints the job's failure, if any, and `reason`, and exits with 1 at once.
[[noreturn]] void EndProcess(std::string_view reason);

// A forked child shares the parent's memory and sockets, but has none of its threads.
extern std::atomic<bool> in_forked_child;
[[noreturn]] void ThrowInForkedChild();
inline void RefuseForkedChild() {
  if (in_forked_child.load(std::memory_order_relaxed)) ThrowInForkedChild();
}

// Marks a thread that is in the middle of a call. If a signal handler calls exit() on it, the call
// can never finish, so the job cannot be left in order.
class InsideCall {
 public:
  InsideCall() { ++depth_; }
  ~InsideCall() { --depth_; }
  static bool now() { return depth_ > 0; }

 private:
  static inline thread_local int depth_ = 0;
};

// For the start of MPI_Finalize: leaves a job that is still running, and exits if it has failed,
// since MPI would wait for ranks that are not coming.
void BeforeMpiFinalize();

// While this lives, exit() and an uncaught exception call `leave`, with what went wrong, if
// anything. `who` is such as "rank 3 on node2".
class ExitHooks {
 public:
  using Leave = std::function<void(const std::optional<std::string>& trouble)>;

  ExitHooks(std::string who, Leave leave);
  ~ExitHooks();
  ExitHooks(const ExitHooks&) = delete;
  ExitHooks& operator=(const ExitHooks&) = delete;
};

}  // namespace rankwise::internal
