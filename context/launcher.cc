#include "context/launcher.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "context/launcher_notes.h"
#include "context/log.h"
#include "context/option_text.h"

namespace rankwise::internal {
namespace {

using Protocol = Launcher::Protocol;

struct Convention {
  std::string_view name;
  // Set only by the launcher itself. A batch script passes SLURM_PROCID, SLURM_NTASKS and often
  // WORLD_SIZE to whatever it runs, so those prove nothing.
  const char* proof;
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  Protocol protocol;
  const char* job_id[2];
};

constexpr std::string_view kPlainVariables = "RANK and WORLD_SIZE";

// Innermost first: torchrun is often started through mpirun, and both through srun.
// clang-format off
constexpr Convention kConventions[] = {
    {"torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
     Protocol::kNone, {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    {Launcher::kRankwiseRun, kLaunchVariable, "RANK", "WORLD_SIZE", "LOCAL_RANK",
     "LOCAL_WORLD_SIZE", Protocol::kNone, {kLaunchVariable, ""}},
    {Launcher::kMpirun, "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
     Protocol::kPmix, {"PMIX_NAMESPACE", ""}},
    {"Hydra's mpiexec", "MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID",
     "MPI_LOCALNRANKS", Protocol::kPmi, {"", ""}},
    {"Hydra's mpiexec -pmi-port", "PMI_PORT", "PMI_ID", "", "MPI_LOCALRANKID", "MPI_LOCALNRANKS",
     Protocol::kPmi, {"", ""}},
    {Launcher::kSrun, "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
     "SLURM_LOCALID", "", Protocol::kNone, {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"a PMIx launcher", "PMIX_RANK", "PMIX_RANK", "", "", "",
     Protocol::kPmix, {"PMIX_NAMESPACE", ""}},
    {"a PMI launcher", "PMI_SIZE", "PMI_RANK", "PMI_SIZE", "", "", Protocol::kPmi, {"", ""}},
    {kPlainVariables, "RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
     Protocol::kNone, {"MASTER_PORT", ""}},
};
// clang-format on

std::optional<int> Number(const char* variable) {
  const std::optional<int64_t> value = ParseInteger(Variable(variable));
  if (!value || *value < 0 || !std::in_range<int>(*value)) return std::nullopt;
  return static_cast<int>(*value);
}

std::optional<Launcher> Read(const Convention& convention) {
  const std::optional<int> rank = Number(convention.rank);
  const std::optional<int> size = Number(convention.size);
  if (std::getenv(convention.proof) == nullptr || !rank) return std::nullopt;
  if (*convention.size != '\0' && !size) return std::nullopt;
  Launcher launcher = {.name = std::string(convention.name),
                       .protocol = convention.protocol,
                       .rank = *rank,
                       .size = size,
                       .local_rank = Number(convention.local_rank),
                       .local_size = Number(convention.local_size),
                       .job_id = Variable(convention.job_id[0])};
  if (*convention.job_id[1] != '\0') launcher.job_id += '.' + Variable(convention.job_id[1]);
  if (convention.name != Launcher::kSrun) return launcher;

  // `srun --pty bash` gives a shell whose programs are not the step's tasks.
  if (Number("SLURM_PTY_PORT")) return std::nullopt;
  if (Number("SLURM_STEP_NUM_NODES") == 1) launcher.local_size = size;
  if (Number("PMIX_RANK")) launcher.protocol = Protocol::kPmix;
  if (Number("PMI_RANK")) launcher.protocol = Protocol::kPmi;
  return launcher;
}

std::vector<Launcher> ReadAll() {
  std::vector<Launcher> launchers;
  for (const Convention& convention : kConventions) {
    if (std::optional<Launcher> launcher = Read(convention)) launchers.push_back(*launcher);
  }
  return launchers;
}

std::string PlaceOf(const Launcher& launcher) {
  return fmt::format("[{} {} {}/{}]", launcher.name, launcher.job_id, launcher.rank,
                     launcher.size.value_or(0));
}

std::string ThisProcess() { return fmt::format("{}:", getpid()); }

}  // namespace

std::optional<Launcher> FindLauncher() {
  std::vector<Launcher> launchers = ReadAll();
  if (launchers.empty()) return std::nullopt;
  const std::optional<int> local_rank = launchers.front().local_rank;  // It chooses the GPU.
  if (const std::string taken = Variable(kTakenVariable); !taken.starts_with(ThisProcess())) {
    std::erase_if(launchers, [&](const Launcher& launcher) {
      return taken.find(PlaceOf(launcher)) != std::string::npos;
    });
  }
  if (launchers.empty()) return Launcher{"a rank", Protocol::kNone, 0, 1, local_rank, 1, ""};

  // A launcher of one rank may have run the real launcher, as `rankwise run -n 1 mpirun -n 8` does.
  // srun does not count as such, since each of its tasks may run a separate job of one rank.
  const auto of_many = std::ranges::find_if(launchers, [](const Launcher& launcher) {
    return launcher.size != 1 && launcher.size && launcher.name != Launcher::kSrun;
  });
  const Launcher& first = launchers.front();
  if (first.size == 1 && of_many != launchers.end()) return *of_many;
  // Each of srun's tasks may start several ranks, and tell them by the variables.
  const Launcher& last = launchers.back();
  return first.name == Launcher::kSrun && last.name == kPlainVariables && last.size > first.size
             ? last
             : first;
}

void RefuseUnreadablePlace() {
  const std::string rank = Variable("RANK");
  const std::string size = Variable("WORLD_SIZE");
  if (Number("WORLD_SIZE") == 1) return;
  if (!rank.empty() && !size.empty())
    Throw<ValueError>("RANK and WORLD_SIZE must be whole numbers, not \"{}\" and \"{}\"", rank,
                      size);
  // A batch script sets all but the rank for its later steps, and may run lone programs before
  // them.
  const bool is_meant_as_rank = Number("LOCAL_RANK") || (!Variable("MASTER_ADDR").empty() &&
                                                         Variable("SLURM_JOB_ID").empty());
  if (Number("RANK") > 0 || (!size.empty() && is_meant_as_rank)) {
    Throw<ValueError>("{} is set and {} is not. Set both to join a job, or neither to run alone",
                      rank.empty() ? "WORLD_SIZE" : "RANK", rank.empty() ? "RANK" : "WORLD_SIZE");
  }
}

void TakeLaunchedPlace() {
  // The launcher would take a subprocess's notes for those of its rank.
  const std::string notes = fmt::format("[{}]", Variable(kNotePipeVariable));
  if (const std::string earlier = Variable(kTakenVariable);
      !earlier.starts_with(ThisProcess()) && earlier.find(notes) != std::string::npos) {
    unsetenv(kNotePipeVariable);
  }
  std::string taken = notes;
  for (const Launcher& launcher : ReadAll()) taken += PlaceOf(launcher);
  const std::optional<Launcher> own = FindLauncher();
  if (!own || taken.find(PlaceOf(*own)) == std::string::npos) return;
  taken.insert(0, ThisProcess());
  if (Variable(kTakenVariable) != taken) setenv(kTakenVariable, taken.c_str(), /*replace=*/1);
}

std::string FirstSlurmHost(std::string_view list) {
  std::string host;
  while (!list.empty() && list.front() != ',') {
    const bool is_range = list.front() == '[';
    host += is_range ? list.substr(1, list.find_first_of("-,]") - 1) : list.substr(0, 1);
    list.remove_prefix(is_range ? std::min(list.find(']'), list.size() - 1) + 1 : 1);
  }
  return host;
}

std::string HostName() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(Trimmed(value == nullptr ? "" : value));
}

}  // namespace rankwise::internal
