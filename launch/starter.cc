#include "launch/starter.h"

#include <fcntl.h>
#include <unistd.h>

#include <thread>

#include "launch/keeper.h"

namespace rankwise::launch {

Starter::Starter(const Layout& layout, const Plan& plan, const Descriptor& reports,
                 const Descriptor& input)
    : is_mpirun_(!layout.mpirun.empty()) {
  const auto start = [&](bool reads_input, const std::function<int()>& body) {
    children_.push_back(Fork(kEndOrder, [&] {
      dup2(reports.get(), STDOUT_FILENO);
      dup2(reports.get(), STDERR_FILENO);
      if (input.get() >= 0) dup2(input.get(), STDIN_FILENO);
      if (!reads_input) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
      return body();
    }));
  };
  if (is_mpirun_) {
    start(/*reads_input=*/true, [&] {
      ExportPlan(plan);
      unsetenv(internal::kLaunchVariable);
      std::signal(SIGPIPE, SIG_IGN);  // Should this process be killed, mpirun must still clean up.
      std::signal(kEndOrder, SIG_DFL);
      // Slurm sends SIGTERM to every process of a job, and mpirun would kill the ranks at once.
      // So would its daemons on the other hosts.
      if (!internal::Variable("SLURM_JOB_ID").empty()) {
        setenv("OMPI_MCA_orte_launch_agent", "env --block-signal=TERM orted", /*replace=*/0);
        setenv("PRTE_MCA_prte_launch_agent", "env --block-signal=TERM prted", /*replace=*/0);
      }
      return Execute(layout.mpirun, /*blocked_signal=*/SIGTERM);
    });
    return;
  }
  for (int i = 0; i < layout.ranks; ++i) {
    const internal::Launcher place = {.name = "",
                                      .rank = layout.first_rank + i,
                                      .size = layout.size,
                                      .local_rank = layout.first_local_rank + i,
                                      .local_size = layout.local_size,
                                      .job_id = ""};
    start(place.rank == 0, [&] {
      CloseAllButStandardDescriptors();
      return KeepRank(plan, place);
    });
  }
}

Starter::~Starter() {
  if (pulse_ == 0) return;
  kill(pulse_, SIGKILL);
  Succeeds(pulse_);
}

void Starter::Order(int signal) const {
  for (const pid_t child : children_) kill(child, signal);
}

// From a process of its own, which goes on while this one is suspended or its output is blocked.
void Starter::StartPulse() {
  if (pulse_ != 0) return;
  pulse_ = Fork(SIGKILL, [&]() -> int {
    CloseAllButStandardDescriptors();
    for (;; std::this_thread::sleep_for(kPulseEvery)) Order(kPulse);
  });
}

std::optional<int> Starter::Reap() {
  std::erase_if(children_, [&](pid_t child) {
    const std::optional<int> status = launch::Reap(child);
    if (status && status_ == 0) status_ = *status;
    return status.has_value();
  });
  return children_.empty() ? std::optional(status_) : std::nullopt;
}

std::string Starter::DescribeEnd() const {
  return (is_mpirun_ ? "mpirun " : "a rank's keeper ") + launch::DescribeEnd(status_);
}

}  // namespace rankwise::launch
