#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "parallel/health/failure_record.h"

namespace rankwise::internal {

// The only code of the library that ends the process or changes its exit status. If the context's
// end_process is off, it does neither, and installs no handler.
//
// A job has one, from before its start-up until it is gone.
class ExitPolicy {
 public:
  // How to leave the job where ~Job does not run.
  struct Hooks {
    std::string who;  // Such as "rank 3 on node2".
    std::function<std::optional<Failure>()> cause;
    // For exit() and MPI_Finalize, with what has gone wrong, if anything.
    std::function<void(const std::optional<std::string>& trouble)> leave;
    // For an uncaught exception, whose thrower may still hold any lock that it has thrown under.
    std::function<void(const std::string& trouble)> leave_without_unwinding;
  };

  ExitPolicy();
  ~ExitPolicy();

  ExitPolicy(const ExitPolicy&) = delete;
  ExitPolicy& operator=(const ExitPolicy&) = delete;

  // Passes the record's events on to `rankwise run`, and ends a process that is stuck.
  static FailureRecord::Subscriber Subscriber();

  // Call it once MPI and CUDA have started, so that the exit handler runs before theirs.
  static void Attach(Hooks hooks);

  // For a job that has ended with a failure. The process will not exit with 0, and it calls
  // `await_peers` first.
  static void NoteFailedJob(const Failure& cause, std::function<void()> await_peers);

  // Prints the job's failure, if any, and `reason`, and exits with 1 at once. It returns, having
  // done nothing, only if end_process is off.
  static void EndProcess(std::string_view reason);
};

}  // namespace rankwise::internal
