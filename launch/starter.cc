#include "launch/starter.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "launch/keeper.h"

namespace rankwise::launch {
namespace {

// Has mpirun start its daemons on other hosts through this command, which blocks SIGTERM for them.
void ShieldDaemons() {
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  if (self.find(' ') != std::string::npos) return;  // mpirun would split it there.
  const std::string agent = self + ' ' + std::string(kShieldArgument);
  setenv("OMPI_MCA_orte_launch_agent", (agent + " orted").c_str(), /*replace=*/0);
  setenv("PRTE_MCA_prte_launch_agent", (agent + " prted").c_str(), /*replace=*/0);
}

}  // namespace

Starter::Starter(const Layout& layout, const Plan& plan, const Descriptor& reports,
                 const Descriptor& input)
    : is_mpirun_(!layout.mpirun.empty()) {
  const auto start = [&](bool reads_input, const std::function<int()>& body) {
    children_.push_back(Fork(kEndOrder, [&] {
      // The ranks must not take an outer launcher for theirs.
      for (const char* name : {internal::kLaunchVariable, "TORCHELASTIC_RUN_ID", "RANK",
                               "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
        unsetenv(name);
      }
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
      if (!internal::Variable("SLURM_JOB_ID").empty()) ShieldDaemons();
      std::signal(SIGPIPE, SIG_IGN);  // Should this process be killed, mpirun must still clean up.
      std::signal(kEndOrder, SIG_DFL);
      // Slurm sends SIGTERM to every process of a job, and mpirun would kill the ranks at once.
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
