// The life of a communicator.

#include <unistd.h>

#include <csignal>

#include "tests/simulated_gpu/nccl_group.h"
#include "tests/simulated_gpu/settings.h"

namespace simulated_gpu {
namespace {

uint64_t HostHash() {
  static const uint64_t hash = std::hash<std::string>()(Variable("NCCL_HOSTID", HostName()));
  return hash;
}

std::span<Member> Members(const Communicator& communicator) {
  return std::span(communicator.fabric->members).first(communicator.ranks);
}

bool ChecksFabric() {
  static const bool checks = Variable("NCCL_MNNVL_ENABLE") != "0";
  return checks;
}

bool FinishInit(Communicator& communicator, const ncclUniqueId& id) {
  RequireNccl(!communicator.aborted, ncclInternalError, "the communicator was aborted");
  const std::span<Member> members = Members(communicator);
  if (!std::ranges::all_of(members, [](const Member& m) { return m.joined.load(); })) return false;
  CloseFabricIfCreator(id);
  std::set<std::pair<uint64_t, int>> gpus;
  for (const Member& member : members) {
    RequireNccl(member.ranks == communicator.ranks, ncclInvalidUsage, "ranks differ on the size");
    RequireNccl(gpus.emplace(member.host, member.slot).second, ncclInvalidUsage,
                "Duplicate GPU detected: two ranks share a host and a GPU");
  }
  const auto elsewhere = [&](const Member& member) { return member.host != HostHash(); };
  RequireNccl(!TheSettings().fabric || !ChecksFabric() || std::ranges::none_of(members, elsewhere),
              ncclSystemError, "MNNVL is available, but there is no IMEX channel");
  return communicator.initialized = true;
}

struct Config {
  bool blocking = true;
  CommunicatorInfo info = {};
};

Config Parse(const ncclConfig_t* given) {
  if (given == nullptr) return {};
  const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
  RequireNccl(given->magic == initial.magic, ncclInvalidArgument,
              "the config lacks NCCL_CONFIG_INITIALIZER");
  const auto limit = [](int ctas) {
    RequireNccl(ctas > 0 || ctas == NCCL_CONFIG_UNDEF_INT, ncclInvalidArgument, "invalid CTAs");
    return std::max(ctas, 0);
  };
  // NCCL compares the two before it fills in defaults, so a minimum needs a maximum.
  RequireNccl(given->minCTAs <= given->maxCTAs, ncclInvalidArgument, "minCTAs exceeds maxCTAs");
  Config config{given->blocking != 0,
                {.min_ctas = limit(given->minCTAs), .max_ctas = limit(given->maxCTAs)}};
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  if (given->commName != nullptr && TheSettings().nccl_version >= NCCL_VERSION(2, 27, 0)) {
    config.info.name = given->commName;
  }
#endif
  return config;
}

CommunicatorPtr Join(const ncclUniqueId& id, int rank, int ranks, int device,
                     const Config& config) {
  RequireNccl(rank >= 0 && rank < ranks, ncclInvalidArgument, "invalid rank");
  if (ranks > kMaxRanks) Die("a communicator has at most {} ranks", kMaxRanks);
  auto communicator = std::make_shared<Communicator>(
      Communicator{.fabric = AttachFabric(id),
                   .rank = rank,
                   .ranks = ranks,
                   .device = device,
                   .blocking = Variable("NCCL_COMM_BLOCKING", config.blocking ? "1" : "0") != "0",
                   .info = config.info,
                   .connects_lazily = Variable("NCCL_RUNTIME_CONNECT") != "0"});
  Member& self = communicator->member(rank);
  RequireNccl(self.process.exchange(getpid()) == 0, ncclInvalidUsage,
              "the rank has joined already");
  self.host = HostHash();
  self.slot = TheSettings().gpus[device].slot;
  self.ranks = ranks;
  self.joined = true;
  return communicator;
}

ncclComm_t HandOut(const CommunicatorPtr& communicator) {
  Usage& usage = The<Usage>();
  ++usage.communicators;
  communicator->info.number = ++usage.communicators_created;
  communicator->info.size = communicator->ranks;
  usage.live_communicators.push_back(communicator->info);
  return Communicators().Add(communicator);
}

void StartInit(ncclComm_t* handle, int ranks, const ncclUniqueId& id, int rank,
               const Config& config) {
  const CommunicatorPtr communicator = Join(id, rank, ranks, UseCurrentDevice(), config);
  AddJob(communicator, communicator->blocking, [=] { return FinishInit(*communicator, id); });
  *handle = HandOut(communicator);  // Set at once, so that another thread can abort.
}

// The parent's ranks that chose `color` in its split number `split`, in their new order.
std::vector<int> RanksOfColor(const Communicator& parent, int split, int color) {
  const auto request = [&](int rank) { return parent.member(rank).split_requests[split % 2]; };
  std::vector<int> ranks;
  for (int rank = 0; rank < parent.ranks; ++rank) {
    if (request(rank).color == color) ranks.push_back(rank);
  }
  std::ranges::sort(ranks, {}, [&](int rank) { return std::pair(request(rank).key, rank); });
  return ranks;
}

// The job is the parent's: its mode applies, and only its abort can end the wait.
void StartSplit(const CommunicatorPtr& parent, int color, int key, ncclComm_t* handle,
                const Config& config) {
  *handle = nullptr;
  Member& self = parent->member(parent->rank);
  const int split = self.splits + 1;
  ncclUniqueId id = CreateFabric();
  self.split_requests[split % 2] = {color, key, id};
  self.splits = split;
  ++The<Usage>().splits;
  AddJob(parent, parent->blocking, [=, child = CommunicatorPtr()]() mutable {
    RequireNccl(!parent->aborted, ncclInternalError, "the communicator was aborted");
    if (!child) {
      const auto late = [&](const Member& member) { return member.splits < split; };
      if (std::ranges::any_of(Members(*parent), late)) return false;
      const std::vector<int> ranks = RanksOfColor(*parent, split, color);
      const auto rank = static_cast<int>(std::ranges::find(ranks, parent->rank) - ranks.begin());
      if (color == NCCL_SPLIT_NOCOLOR || rank != 0) CloseFabricIfCreator(id);
      if (color == NCCL_SPLIT_NOCOLOR) return true;
      id = parent->member(ranks.front()).split_requests[split % 2].id;
      child = Join(id, rank, static_cast<int>(ranks.size()), parent->device, config);
    }
    if (!FinishInit(*child, id)) return false;
    *handle = HandOut(child);
    return true;
  });
}

// Its kernels have ended, and the graphs that captured it are destroyed.
bool Drained(const Communicator& communicator) {
  return communicator.kernel_token.use_count() == 1;
}

// NCCL's proxy thread stays until the live ranks of its host have disconnected.
bool Disconnect(const Communicator& communicator) {
  Member& self = communicator.member(communicator.rank);
  if (!self.left.exchange(true)) {
    for (Member& member : Members(communicator)) Ring(member.bell);
  }
  return !communicator.initialized ||
         std::ranges::all_of(Members(communicator), [&](const Member& member) {
           return member.host != self.host || member.left || kill(member.process, 0) != 0;
         });
}

// Blocks even in non-blocking mode.
void Reclaim(const CommunicatorPtr& communicator, ncclComm_t handle) {
  AddJob(communicator, true, [=] {
    if (communicator->in_progress || !Drained(*communicator) || !Disconnect(*communicator)) {
      return false;
    }
    AwaitDevice(communicator->device);  // Freeing its buffers waits for others' kernels too.
    Communicators().Remove(handle);
    Usage& usage = The<Usage>();
    --usage.communicators;
    usage.registrations -= std::ssize(communicator->registrations);
    std::erase_if(usage.live_communicators,
                  [&](const auto& info) { return info.number == communicator->info.number; });
    return true;
  });
}

}  // namespace

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  return NcclCall(__func__, [&](bool) { *version = TheSettings().nccl_version; });
}

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr const char* kTexts[] = {"no error",       "unhandled cuda error", "system error",
                                    "internal error", "invalid argument",     "invalid usage",
                                    "remote error",   "operation in progress"};
  return result < std::size(kTexts) ? kTexts[result] : "unknown result";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return NcclCall(__func__, [&](bool) {
    HostHash();
    *id = CreateFabric();
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank) {
  return NcclCall(__func__, [&](bool) { StartInit(handle, ranks, id, rank, {}); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return NcclCall(__func__, [&](bool) { StartInit(handle, ranks, id, rank, Parse(config)); });
}

ncclResult_t ncclCommSplit(ncclComm_t handle, int color, int key, ncclComm_t* child,
                           ncclConfig_t* config) {
  return NcclCall(__func__, [&](bool) {
    const CommunicatorPtr parent = FindReady(handle);
    StartSplit(parent, color, key, child,
               config == nullptr ? Config{parent->blocking, parent->info} : Parse(config));
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
  return NcclCall(__func__, [&](bool fails) {
    RequireNccl(handle != nullptr, ncclInvalidArgument, "the communicator is null");
    const CommunicatorPtr communicator = Communicators().Get(handle);
    if (fails) communicator->error = ncclRemoteError;
    const bool pending = communicator->in_progress && communicator->error == ncclSuccess;
    *error = pending ? ncclInProgress : communicator->error;
  });
}

ncclResult_t ncclCommCount(ncclComm_t handle, int* count) {
  return NcclCall(__func__, [&](bool) { *count = FindReady(handle)->ranks; });
}

ncclResult_t ncclCommUserRank(ncclComm_t handle, int* rank) {
  return NcclCall(__func__, [&](bool) { *rank = FindReady(handle)->rank; });
}

ncclResult_t ncclCommCuDevice(ncclComm_t handle, int* device) {
  return NcclCall(__func__, [&](bool) { *device = FindReady(handle)->device; });
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  return NcclCall(__func__, [&](bool) {
    if (handle == nullptr) return;
    const CommunicatorPtr communicator = FindReady(handle);
    RequireNccl(!std::exchange(communicator->finalized, true), ncclInvalidArgument,
                "the communicator is finalized twice");
    AddJob(communicator, communicator->blocking, [=] {
      if (!Drained(*communicator)) return false;
      Disconnect(*communicator);
      return true;
    });
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return NcclCall(__func__, [&](bool) {
    if (handle != nullptr) Reclaim(FindReady(handle), handle);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return NcclCall(__func__, [&](bool) {
    if (handle == nullptr) return;
    const CommunicatorPtr communicator = Communicators().Get(handle);
    if (std::exchange(communicator->aborted, true)) Die("a communicator is aborted twice");
    WakeEngine();
    Reclaim(communicator, handle);
  });
}

}  // extern "C"
}  // namespace simulated_gpu
