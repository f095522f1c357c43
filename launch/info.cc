#include "launch/info.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "context/launcher.h"
#include "context/log.h"
#include "context/visible_gpus.h"
#include "launch/gpu_libraries.h"
#include "launch/info_launch.h"
#include "launch/posix.h"
#include "launch/text.h"
#include "parallel/health/ledger.h"
#include "parallel/job/placement.h"
#include "rankwise/context/context.h"

namespace rankwise::launch {
namespace {

using internal::RankInfo;

constexpr int64_t kMebibyte = 1 << 20;

std::string Size(int64_t bytes) {
  if (bytes < 1024 * kMebibyte) return fmt::format("{} MiB", bytes / kMebibyte);
  return fmt::format("{:.1f} GiB", static_cast<double>(bytes) / (1024 * kMebibyte));
}

void CheckGpus(Findings& findings) {
  if (const std::optional<GpuLibraries> libraries = FindGpuLibraries()) {
    const std::string& driver = libraries->cuda_driver;
    findings.facts.push_back(
        {"CUDA", fmt::format("runtime {}, {}", libraries->cuda_runtime,
                             driver.empty() ? "no driver" : "driver for " + driver)});
    findings.facts.push_back({"NCCL", libraries->nccl});
  }
  const internal::GpuSurvey& survey = internal::VisibleGpus();
  if (survey.gpus.empty()) findings.facts.push_back({"GPUs", "none: " + survey.why_none});
  for (size_t id = 0; id < survey.gpus.size(); ++id) {
    const internal::Gpu& gpu = survey.gpus[id];
    findings.facts.push_back({fmt::format("GPU {}", id),
                              fmt::format("{}, {}, {}{}", gpu.name, Size(gpu.memory_bytes),
                                          gpu.uuid, gpu.exclusive ? ", exclusive mode" : "")});
  }
}

// As at a job's start, another process maps a ledger.
void CheckSharing(Findings& findings) {
  const internal::Ledger ledger(internal::Ledger::Identity{});
  const bool works =
      Succeeds(Fork(SIGKILL, [&] { return internal::Ledger::Open(ledger.address()) ? 0 : 1; }));
  findings.facts.push_back({"Ranks can share memory", works ? "yes" : "no"});
  if (works) return;
  findings.problems.emplace_back(
      "ranks cannot map each other's memory, so CPU calls will be slower and `rankwise inspect` "
      "will see nothing. Mount /proc, allow memfd_create, and lift `ulimit -f` and `ulimit -v`");
}

void CheckDevShm(Findings& findings, int ranks, bool on_gpu) {
  struct statvfs space{};
  const bool usable = statvfs("/dev/shm", &space) == 0 && access("/dev/shm", W_OK) == 0;
  const auto free = static_cast<int64_t>(usable ? space.f_bavail * space.f_frsize : 0);
  findings.facts.push_back({"/dev/shm", usable ? Size(free) + " free" : "not writable"});
  // An allowance: each rank has a segment of Open MPI's, and NCCL's buffers for its peers.
  const int64_t wanted = std::max(16 * kMebibyte * ranks, on_gpu ? 512 * kMebibyte : 0);
  if (ranks == 1 || free >= wanted) return;
  findings.problems.push_back(
      fmt::format("/dev/shm has {} free, and {} may need {} for {}. Start the container with "
                  "--shm-size={}g, or "
                  "enlarge /dev/shm",
                  Size(free), on_gpu ? "NCCL and MPI" : "MPI", Size(wanted), Count(ranks, "rank"),
                  wanted / (1024 * kMebibyte) + 1));
}

// Returns whether the ranks would use GPUs.
bool CheckPlaces(Findings& findings, int count, bool single_card) {
  std::vector<RankInfo> ranks;
  try {
    if (single_card) SetContext({.single_card = true});
    for (int rank = 0; rank < count; ++rank) {
      RankInfo& info = ranks.emplace_back(internal::DescribeThisRank(rank));
      if (info.nccl_host_id.empty()) info.nccl_host_id = std::to_string(rank);  // As Job would.
      const std::string device = info.on_gpu ? fmt::format("GPU {}", info.device_id) : "CPU";
      findings.places.push_back(
          {fmt::format("rank {}", rank), info.error.empty() ? device : "none"});
    }
    internal::CheckPlacements(ranks);
  } catch (const Error& error) {
    findings.problems.emplace_back(internal::WithoutPrefix(error.what()));
  }
  if (ranks.empty()) return false;
  findings.facts.push_back(
      {"Cores", fmt::format("{}{}", ranks.front().cores.size(),
                            internal::IsCrowded(ranks, 0) ? ", fewer than the ranks" : "")});
  return ranks.front().on_gpu;
}

}  // namespace

int Info(const InfoOptions& options) {
  std::signal(SIGCHLD, SIG_DFL);
  Findings findings;
  findings.facts.push_back({"Rankwise", RANKWISE_VERSION});
  CheckLaunching(findings);
  CheckSharing(findings);  // Before CUDA starts threads, which a fork must not meet.
  CheckGpus(findings);
  const int ranks =
      options.ranks.value_or(std::max<int>(std::ssize(internal::VisibleGpus().gpus), 1));
  CheckDevShm(findings, ranks, CheckPlaces(findings, ranks, options.single_card));

  fmt::print("Host {}\n{}\n", internal::HostName(), Table(findings.facts));
  if (!findings.places.empty())
    fmt::print("With {} here\n{}\n", Count(ranks, "rank"), Table(findings.places));
  for (const std::string& problem : findings.problems) fmt::print("Problem: {}\n", problem);
  if (findings.problems.empty()) fmt::print("No problems found.\n");
  return findings.problems.empty() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace rankwise::launch
