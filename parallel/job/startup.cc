#include "parallel/job/startup.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "context/context_internal.h"
#include "context/log.h"
#include "parallel/cpu/shm/shm_collectives.h"
#include "parallel/job/deadline.h"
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
  std::string text =
      fmt::format("rank {} on {} is waiting for all ranks to make their Job", own.rank, HostName());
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
    return fmt::format("{}\n  of the {} on this host, these have arrived: {}", text,
                       launcher->local_size.value_or(0), DescribeRanks(ranks));
  }
  std::vector<int> missing;
  for (int rank = 0; rank < own.size; ++rank) {
    if (!present.contains(rank)) missing.push_back(rank);
  }
  return missing.empty()
             ? text
             : fmt::format("{}\n  not arrived, or frozen: {}", text, DescribeRanks(missing));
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

// Returns the ledgers of this rank's neighbours.
Health::Ledgers MeetRanks(Startup& startup, const Ledger& ledger,
                          const std::optional<Launcher>& launcher) {
  CpuFabric& fabric = *startup.fabric;
  Transport* const transport = fabric.transport.get();
  const Transport::Position position =
      transport != nullptr ? transport->position() : Transport::Position();

  // A job on part of a launch shares its host's GPUs with the other parts.
  const bool partial = launcher && launcher->local_rank && launcher->size > position.size;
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
  startup.devices.Init(CheckPlacements(ranks), position.rank);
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
  CheckPlacements(ranks);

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

}  // namespace

Startup StartUp(const Connector& connect) {
  const std::optional<Launcher> launcher = FindLauncher();
  Ledger::Identity identity = IdentityFrom(launcher);
  auto ledger = std::make_unique<Ledger>(identity);
  OfferNcclVariables(launcher);

  // Under mpirun even one rank starts MPI, so that a program behaves alike at any size.
  const bool launched =
      launcher && (launcher->may_be_mpi ? launcher->size != 1 || launcher->name == "mpirun"
                                        : launcher->size > 1);
  Startup startup;
  startup.fabric = std::make_shared<CpuFabric>();
  std::shared_ptr<Transport>& transport = startup.fabric->transport;
  std::optional<Deadline> deadline;
  if (connect || launched || mpi::IsRunning()) {
    deadline.emplace([=, present = std::make_shared<std::set<int>>()] {
      return DescribeLateStart(identity, launcher, *present);
    });
    transport = connect ? connect() : mpi::ConnectWorld(launcher);
    startup.fabric->tags.emplace(transport->max_tag());
  }
  Health::Ledgers neighbours;
  try {
    neighbours = MeetRanks(startup, *ledger, launcher);
  } catch (const Error&) {
    if (transport) transport->Disconnect();
    throw;
  }

  identity.rank = startup.devices.rank();
  identity.size = startup.devices.size();
  identity.device_id = startup.devices.placement(identity.rank).device_id;
  identity.on_gpu = startup.location == Location::kGpu ? 1 : 0;
  ledger->set_identity(identity);
  ledger->set_phase(Phase::kRunning);
  startup.health = std::make_shared<Health>(
      Health::Parts{startup.devices, std::move(ledger), std::move(neighbours), transport,
                    startup.fabric->crowded ? Backoff::Style::kYield : Backoff::Style::kSpin,
                    ExitPolicy::Subscriber()});
  return startup;
}

}  // namespace rankwise::internal
