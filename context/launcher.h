#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rankwise::internal {

// `rankwise run` sets this for the ranks that it starts without mpirun, to the job's id.
inline constexpr const char* kLaunchVariable = "RW_LAUNCH";
// A rank sets this, so that its subprocesses know that its place is taken.
inline constexpr const char* kTakenVariable = "RW_PLACES_TAKEN";
// This is no option of the context, since options get printed.
inline constexpr const char* kSecretVariable = "RANKWISE_SECRET";

// What the program that started this process says in the environment.
struct Launcher {
  // How an MPI library would find the other ranks. Open MPI speaks PMIx, and MPICH speaks PMI.
  enum class Protocol : uint8_t { kNone, kPmix, kPmi };

  // The names that other code asks about.
  static constexpr std::string_view kMpirun = "mpirun";
  static constexpr std::string_view kRankwiseRun = "rankwise run";
  static constexpr std::string_view kSrun = "srun";

  std::string name;
  Protocol protocol = Protocol::kNone;
  int rank = 0;
  std::optional<int> size;
  std::optional<int> local_rank;
  std::optional<int> local_size;
  std::string job_id;  // The same on all ranks of a job; may be empty.
};

// Nothing for a process that was started by hand or by a batch script. A rank's subprocess is the
// only rank of a launcher of its own.
std::optional<Launcher> FindLauncher();

// Where FindLauncher() has found nothing, throws if RANK or WORLD_SIZE asks for several ranks.
void RefuseUnreadablePlace();

// Says that this process is the rank that the environment describes.
void TakeLaunchedPlace();

// The first host of a list of Slurm's, such as node[07-12,15],login.
std::string FirstSlurmHost(std::string_view list);

std::string HostName();

// An environment variable without surrounding white space; empty if it is not set.
std::string Variable(const char* name);

}  // namespace rankwise::internal
