#include "parallel/job/startup.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "context/context_internal.h"
#include "context/log.h"
#include "parallel/cpu/shm/shm_collectives.h"
#include "parallel/job/deadline.h"
#include "parallel/job/placement.h"
#include "parallel/job/single_card.h"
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

// Before MPI is up, only this host's ledgers can tell who is missing.
std::string DescribeLateStart(const Ledger::Identity& own,
                              const std::optional<Launcher>& launcher) {
  std::string text =
      fmt::format("rank {} on {} is waiting for all ranks to make their Job", own.rank, HostName());
  if (!launcher || launcher->job_id.empty()) return text;
  std::set<int> present;
  for (const std::unique_ptr<Ledger>& ledger : Ledger::FindAll()) {
    const Ledger::Identity other = ledger->identity();
    if (std::string_view(other.job) == own.job && ledger->process_state() == ProcessState::kAlive) {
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

// Address space only: pages cost nothing until they are touched.
std::shared_ptr<Arena> NewArena(int local_size) {
  constexpr int64_t kSmallest = int64_t{256} << 20;
  if (local_size == 1 || local_size > ShmCollectives::kMaxNeighbours) return nullptr;
  const int64_t share = sysconf(_SC_PHYS_PAGES) / local_size * sysconf(_SC_PAGESIZE);
  auto memory = SharedMemory::Create("rankwise-arena", std::max(share, kSmallest));
  return memory ? std::make_shared<Arena>(std::move(memory)) : nullptr;
}

// What a rank can do with its neighbours' memory. A host goes by the least of its ranks.
enum Reach : char { kNothing = '0', kArenas, kEverything };

Reach MapNeighbours(Startup& startup, const std::vector<RankInfo>& ranks) {
  const DeviceManager& devices = startup.devices;
  Reach reach = startup.fabric.arena ? kEverything : kNothing;
  for (const int rank : devices.RanksOnHost(devices.placement(devices.rank()).host)) {
    if (rank == devices.rank()) continue;
    if (auto ledger = Ledger::Open(ranks[rank].ledger))
      startup.neighbours[rank] = std::move(ledger);
    startup.fabric.crowded |= IsCrowded(ranks, rank);
    auto arena =
        reach == kNothing ? nullptr : SharedMemory::Open(ranks[rank].arena, /*writable=*/true);
    if (!arena) {
      reach = kNothing;
      continue;
    }
    const Neighbour& neighbour =
        startup.fabric.neighbours.try_emplace(rank, rank, std::move(arena)).first->second;
    if (reach == kEverything && !neighbour.KernelCanCopy()) reach = kArenas;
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

void MeetRanks(Startup& startup, const std::optional<Launcher>& launcher) {
  const mpi::Session* const session = startup.fabric.session.get();
  const auto all_gather = [&](const std::string& text) {
    return session != nullptr ? session->AllGather(text) : std::vector{text};
  };
  const int rank = session != nullptr ? session->rank() : 0;
  const int size = session != nullptr ? session->size() : 1;
  // A job on part of a launch shares its host's GPUs with the other parts.
  const bool partial = launcher && launcher->local_rank && launcher->size > size;
  RankInfo own = DescribeThisRank(partial              ? *launcher->local_rank
                                  : session != nullptr ? session->local_rank()
                                                       : 0);
  if (session != nullptr) {
    own.host_leader = session->host_leader();
    if (GetContext().shared_memory) startup.fabric.arena = NewArena(session->local_size());
  }
  own.ledger = startup.ledger->address();
  if (startup.fabric.arena) own.arena = startup.fabric.arena->memory().address();

  std::vector<RankInfo> ranks;
  for (const std::string& bytes : all_gather(Encode(own))) ranks.push_back(DecodeRankInfo(bytes));
  startup.devices.Init(CheckPlacements(ranks), rank);
  startup.location = own.on_gpu ? Location::kGpu : Location::kCpu;
  startup.fabric.crowded = IsCrowded(ranks, rank);

  // Each rank's outcome is its reach, then any error of its device.
  const std::vector<std::string> outcomes =
      all_gather(static_cast<char>(MapNeighbours(startup, ranks)) + BindDevice(own));
  std::map<int, Reach> reach_of_host;
  for (int other = 0; other < size; ++other) {
    ranks[other].error = outcomes[other].substr(1);
    Reach& reach = reach_of_host.try_emplace(ranks[other].host_leader, kEverything).first->second;
    reach = std::min(reach, static_cast<Reach>(outcomes[other].front()));
  }
  CheckPlacements(ranks);
  for (int other = 0; other < size; ++other) {
    const int leader = ranks[other].host_leader;
    startup.fabric.island.push_back(reach_of_host[leader] == kNothing ? other : leader);
  }
  if (reach_of_host[own.host_leader] == kEverything) startup.fabric.arena->AllowKernelCopies();
  if (reach_of_host[own.host_leader] == kNothing) {
    startup.fabric.arena = nullptr;
    startup.fabric.neighbours.clear();
  }
  if (own.on_gpu && own.single_card && rank == 0 && size > 1) {
    Log(Message("single-card test mode: ranks share a GPU, so timings mean nothing"));
  }
}

}  // namespace

Startup StartUp(std::optional<MPI_Comm> adopted) {
  const Context context = GetContext();
  const std::optional<Launcher> launcher = FindLauncher();
  Ledger::Identity identity = IdentityFrom(launcher);
  Startup startup;
  startup.ledger = std::make_unique<Ledger>(identity);
  if (context.single_card) PrepareSingleCardMode(launcher);

  // Under mpirun even one rank starts MPI, so that a program behaves alike at any size.
  const bool launched =
      launcher && (launcher->may_be_mpi ? launcher->size != 1 || launcher->name == "mpirun"
                                        : launcher->size > 1);
  std::optional<Deadline> watchdog;
  if (adopted || launched || mpi::Session::IsRunning()) {
    watchdog.emplace(context.warn_after, context.timeout,
                     [=] { return DescribeLateStart(identity, launcher); });
    startup.fabric.session = std::make_unique<mpi::Session>(adopted, launcher);
  }
  try {
    MeetRanks(startup, launcher);
  } catch (const Error&) {
    if (startup.fabric.session) startup.fabric.session->End();
    throw;
  }
  identity.rank = startup.devices.rank();
  identity.size = startup.devices.size();
  identity.device_id = startup.devices.placement(identity.rank).device_id;
  identity.on_gpu = startup.location == Location::kGpu ? 1 : 0;
  startup.ledger->set_identity(identity);
  startup.ledger->set_phase(Phase::kRunning);
  return startup;
}

}  // namespace rankwise::internal
