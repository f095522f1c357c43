#include "parallel/job/startup.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "context/context_internal.h"
#include "context/launcher_notes.h"
#include "context/log.h"
#include "context/option_checks.h"
#include "parallel/cpu/shm/shm_collectives.h"
#include "parallel/job/deadline.h"
#include "parallel/job/meeting/meeting.h"
#include "parallel/job/nccl_variables.h"
#include "parallel/job/placement.h"
#include "parallel/job/process_exit.h"
#include "parallel/transport/exchange.h"
#include "parallel/transport/mpi/mpi_library.h"
#include "runtime/gpu.h"

namespace rankwise::internal {
namespace {

Ledger::Identity IdentityFrom(const std::optional<Launcher>& launcher) {
  Ledger::Identity identity = {.size = 1, .pid = getpid()};
  if (!launcher) return identity;
  identity.rank = launcher->rank;
  identity.size = launcher->size.value_or(0);
  launcher->job_id.copy(identity.job, sizeof(identity.job) - 1);
  return identity;
}

// Before MPI is up, only this host's ledgers can tell who is missing. `present` holds the ranks
// that have been seen, and keeps one that has since timed out and gone.
std::string DescribeLateStart(const Ledger::Identity& own, const std::optional<Launcher>& launcher,
                              std::set<int>& present) {
  std::string text = DescribeStartupWait(own.rank);
  if (!launcher || launcher->job_id.empty()) return text;
  for (const std::unique_ptr<Ledger>& ledger : Ledger::FindAll()) {
    const Ledger::Identity other = ledger->identity();
    if (std::string_view(other.job) != own.job) continue;
    if (ledger->process_state() == ProcessState::kStopped) {
      present.erase(other.rank);
    } else {
      present.insert(other.rank);
    }
  }
  if (launcher->local_size != launcher->size) {
    const std::vector<int> ranks(present.begin(), present.end());
    const std::string advice = mpi::AdviceOnBridges();
    return fmt::format("{}\n  of the {} on this host, these have arrived: {}{}{}", text,
                       launcher->local_size.value_or(0), DescribeRanks(ranks),
                       advice.empty() ? "" : "\n  ", advice);
  }
  std::vector<int> missing;
  for (int rank = 0; rank < own.size; ++rank) {
    if (!present.contains(rank)) missing.push_back(rank);
  }
  return text + DescribeMissing(missing);
}

std::string DescribeLateLinks(int rank) {
  return fmt::format(
      "rank {} on {} has met all ranks, and is waiting to hear from them directly. One may be "
      "frozen, or a firewall may be in the way",
      rank, HostName());
}

// What a rank can do with its neighbours' memory. A host goes by the least of its ranks.
enum Reach : char { kNothing = '0', kArenas, kEverything };

Reach MapNeighbours(const DeviceManager& devices, const std::vector<RankInfo>& ranks,
                    CpuFabric& fabric, Health::Ledgers& ledgers) {
  Reach reach = fabric.arena ? kEverything : kNothing;
  for (const int rank : devices.RanksOnHost(devices.placement(devices.rank()).host)) {
    fabric.crowded |= IsCrowded(ranks, rank);
    if (rank == devices.rank()) continue;
    if (auto ledger = Ledger::Open(ranks[rank].ledger)) ledgers[rank] = std::move(ledger);
    auto neighbour = reach == kNothing ? nullptr : Neighbour::Open(rank, ranks[rank].arena);
    if (!neighbour) {
      reach = kNothing;
      continue;
    }
    if (reach == kEverything && !neighbour->KernelCanCopy()) reach = kArenas;
    fabric.neighbours[rank] = std::move(neighbour);
  }
  return reach;
}

std::string BindDevice(const RankInfo& own) {
  try {
    SetContext({.device_id = own.device_id, .device_target = own.on_gpu ? kGpuTarget : kCpuTarget});
    if (own.on_gpu) gpu::Bind();
    return "";
  } catch (const Error& error) {
    return std::string(WithoutPrefix(error.what()));
  }
}

// All ranks throw the same error, so the launcher must be told whose it is.
std::vector<Placement> CheckPlacementsAndBlame(const std::vector<RankInfo>& ranks, int rank) {
  const auto guilty = std::ranges::find_if_not(ranks, &std::string::empty, &RankInfo::error);
  if (guilty != ranks.end())
    TellLauncher(ranks[rank].error.empty() ? Note::kPeerFailed : Note::kFailed, ranks[rank].error);
  return CheckPlacements(ranks);
}

// Returns the ledgers of this rank's neighbours.
Health::Ledgers MeetRanks(Startup& startup, const Ledger& ledger,
                          const std::optional<Launcher>& launcher) {
  CpuFabric& fabric = *startup.fabric;
  Transport* const transport = fabric.transport.get();
  const Transport::Position position =
      transport != nullptr ? transport->position() : Transport::Position();

  // A job on part of a launch, or in a rank's subprocess, shares its host's GPUs with the rest.
  const bool partial =
      launcher && launcher->local_rank && (launcher->size > position.size || position.size == 1);
  RankInfo own = DescribeThisRank(partial ? *launcher->local_rank : position.local_rank);
  own.host_leader = position.host_leader;
  if (GetContext().shared_memory && position.local_size > 1 &&
      position.local_size <= ShmCollectives::kMaxNeighbours) {
    fabric.arena = Arena::Create();
  }
  own.ledger = ledger.address();
  if (fabric.arena) own.arena = fabric.arena->address();

  std::vector<RankInfo> ranks;
  for (const std::string& bytes : AllGatherTexts(transport, Encode(own)))
    ranks.push_back(DecodeRankInfo(bytes));
  startup.devices.Init(CheckPlacementsAndBlame(ranks, position.rank), position.rank);
  startup.location = own.on_gpu ? Location::kGpu : Location::kCpu;

  // Each rank's outcome is its reach, then any error of its device.
  Health::Ledgers ledgers;
  const Reach own_reach = MapNeighbours(startup.devices, ranks, fabric, ledgers);
  const std::vector<std::string> outcomes =
      AllGatherTexts(transport, static_cast<char>(own_reach) + BindDevice(own));
  std::map<int, Reach> reach_of_host;
  for (int other = 0; other < position.size; ++other) {
    ranks[other].error = outcomes[other].substr(1);
    Reach& reach = reach_of_host.try_emplace(ranks[other].host_leader, kEverything).first->second;
    reach = std::min(reach, static_cast<Reach>(outcomes[other].front()));
  }
  CheckPlacementsAndBlame(ranks, position.rank);

  for (int other = 0; other < position.size; ++other) {
    const int leader = ranks[other].host_leader;
    fabric.first_neighbour.push_back(reach_of_host[leader] == kNothing ? other : leader);
  }
  fabric.kernel_copies = reach_of_host[own.host_leader] == kEverything;
  if (reach_of_host[own.host_leader] == kNothing) {
    fabric.arena = nullptr;
    fabric.neighbours.clear();
  }
  SetJobSeed(ranks.front().seed);
  if (own.on_gpu && own.single_card && position.rank == 0 && position.size > 1) {
    Log(Message("single-card test mode: ranks share a GPU, so timings mean nothing"));
  }
  return ledgers;
}

// `rankwise inspect` tells jobs apart by their names, and not every launcher gives one.
void NameAfterFirstNeighbour(Ledger::Identity& identity, const Health::Ledgers& neighbours) {
  const bool is_first = neighbours.empty() || neighbours.begin()->first > identity.rank;
  const std::string name = fmt::format(
      "process-{}", is_first ? identity.pid : neighbours.begin()->second->identity().pid);
  std::ranges::fill(identity.job, '\0');
  name.copy(identity.job, sizeof(identity.job) - 1);
}

Startup ConnectAndMeet(const JobOptions& options, const Connector& adopt) {
  Seconds timeout = options.timeout ? *options.timeout : GetContext().timeout;
  CheckDuration("timeout", timeout);
  if (adopt && options.membership) Throw<ValueError>("AdoptMpi takes no membership");
  const std::optional<Launcher> launcher = FindLauncher();
  TakeLaunchedPlace();
  Ledger::Identity identity = IdentityFrom(launcher);
  auto ledger = std::make_unique<Ledger>(identity);

  std::optional<Deadline> deadline;
  Links links;
  const bool through_mpi = adopt || (!options.membership && MeetsThroughMpi(launcher));
  if (through_mpi) {
    OfferNcclVariables(launcher && launcher->size && launcher->local_size == launcher->size);
    deadline.emplace(timeout, [=, present = std::make_shared<std::set<int>>()] {
      return DescribeLateStart(identity, launcher, *present);
    });
    links = ConnectThroughMpi(adopt, launcher);
  } else {
    links = options.membership ? ConnectThroughStore(*options.membership, timeout)
                               : ConnectAsLaunched(launcher, timeout);
    const Transport::Position position =
        links.transport ? links.transport->position() : Transport::Position();
    OfferNcclVariables(position.local_size == position.size);
    if (links.transport)
      deadline.emplace(timeout, [=] { return DescribeLateLinks(position.rank); });
  }

  Startup startup;
  startup.fabric = std::make_shared<CpuFabric>();
  const std::shared_ptr<Transport>& transport = startup.fabric->transport = links.transport;
  startup.fabric->mpi = links.mpi;
  if (transport) startup.fabric->tags.emplace(transport->max_tag());
  Health::Ledgers neighbours;
  try {
    neighbours = MeetRanks(startup, *ledger, launcher);
  } catch (const Error&) {
    Disconnect(links);
    throw;
  }

  if (transport) transport->NoteStarted();

  identity.rank = startup.devices.rank();
  identity.size = startup.devices.size();
  identity.device_id = startup.devices.placement(identity.rank).device_id;
  identity.on_gpu = startup.location == Location::kGpu ? 1 : 0;
  if (options.membership || identity.job[0] == '\0') NameAfterFirstNeighbour(identity, neighbours);
  ledger->set_identity(identity);
  ledger->set_phase(Phase::kRunning);
  startup.health = std::make_shared<Health>(
      Health::Parts{startup.devices, std::move(ledger), std::move(neighbours), transport,
                    startup.fabric->crowded ? Backoff::Style::kYield : Backoff::Style::kSpin,
                    ExitPolicy::Subscriber(), ProgressOfIdleMpi(links)});
  return startup;
}

}  // namespace

Startup StartUp(const JobOptions& options, const Connector& adopt) {
  try {
    return ConnectAndMeet(options, adopt);
  } catch (const PeerError& error) {
    TellLauncher(Note::kPeerFailed, error.what());
    throw;
  }
}

}  // namespace rankwise::internal
