#include "launch/info_launch.h"

#include <fmt/format.h>

#include <algorithm>

#include "context/launcher.h"
#include "context/log.h"
#include "launch/layout.h"
#include "launch/mpirun.h"
#include "parallel/job/meeting/connect.h"
#include "parallel/job/meeting/meeting_point.h"
#include "parallel/transport/mpi/mpi_library.h"
#include "parallel/transport/socket/interfaces.h"
#include "rankwise/context/context.h"

namespace rankwise::launch {
namespace {

namespace mpi = internal::mpi;
namespace sockets = internal::sockets;
using internal::Variable;

void CheckMpi(Findings& findings) {
  const std::string library = mpi::Load() ? mpi::LibraryVersion() : "";
  const std::string mpirun = MpirunVersion();
  findings.facts.push_back({"MPI", library.empty()
                                       ? fmt::format("none: {} does not load", mpi::LibraryName())
                                       : library});
  findings.facts.push_back(
      {"mpirun", mpirun.empty() ? "none: `rankwise run` starts ranks on this host" : mpirun});
  const int series = OpenMpiSeries(library);
  if (series == 0 || OpenMpiSeries(mpirun) == 0 || OpenMpiSeries(mpirun) == series) return;
  findings.problems.push_back(fmt::format(
      "the mpirun on PATH is not that of {}, which Rankwise loads. Put the matching bin "
      "folder first on PATH",
      library));
}

void CheckLauncher(Findings& findings) {
  const std::optional<internal::Launcher> launcher = internal::FindLauncher();
  if (!launcher) {
    findings.facts.push_back({"Launcher", "none"});
    return internal::RefuseUnreadablePlace();
  }
  const bool uses_mpi = internal::MeetsThroughMpi(launcher);
  findings.facts.push_back(
      {"Launcher", fmt::format("{}: rank {} of {}, over {}", launcher->name, launcher->rank,
                               launcher->size ? std::to_string(*launcher->size) : "some",
                               uses_mpi ? "MPI" : "sockets")});
  // Under PMI, finding the point would wait for the other ranks.
  if (uses_mpi || launcher->size.value_or(1) == 1 || !Variable("PMI_FD").empty()) return;
  const auto point = internal::MeetingPoint::Of(*launcher, GetContext().timeout);
  findings.facts.push_back(
      {"Ranks meet", point.hosts.empty()
                         ? "on this host"
                         : fmt::format("at {}, on the first free port of {}", point.hosts.front(),
                                       fmt::join(point.Ports(), ", "))});
}

void CheckAllocation(Findings& findings) {
  const std::optional<int> ranks = AllocatedRanks();
  findings.facts.push_back(
      {"Allocation", ranks ? fmt::format("Slurm job {}: {} on {}", Variable("SLURM_JOB_ID"),
                                         Count(*ranks, "task"), Variable("SLURM_JOB_NODELIST"))
                           : "none"});
}

void CheckInterfaces(Findings& findings) {
  const std::vector<std::string> used =
      sockets::AddressesOf(sockets::ChooseInterfaces(GetContext().network_interface));
  for (const sockets::Interface& interface : sockets::ListInterfaces()) {
    const bool is_used = std::ranges::count(used, interface.address) > 0;
    if (interface.is_loopback && !is_used) continue;
    std::string text = interface.address;
    if (interface.megabits > 0) text += fmt::format(", {} Mb/s", interface.megabits);
    if (!is_used) text += ", left out by network_interface";
    findings.facts.push_back({"Interface " + interface.name, text});
  }
  // It does no harm on one host, so it is no problem yet.
  if (const std::string advice = mpi::AdviceOnBridges(); !advice.empty() && mpi::Load())
    findings.facts.push_back({"Warning", advice});
  if (used.empty()) findings.facts.push_back({"Interfaces", "none, so a job has this host alone"});
}

}  // namespace

void CheckLaunching(Findings& findings) {
  for (const auto check : {CheckMpi, CheckLauncher, CheckAllocation, CheckInterfaces}) {
    try {
      check(findings);
    } catch (const Error& error) {
      findings.problems.emplace_back(internal::WithoutPrefix(error.what()));
    }
  }
}

}  // namespace rankwise::launch
