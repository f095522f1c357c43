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
  return communicator.initialized = true;
}

void StartInit(ncclComm_t* handle, int ranks, const ncclUniqueId& id, int rank, bool blocking) {
  RequireNccl(rank >= 0 && rank < ranks, ncclInvalidArgument, "invalid rank");
  if (ranks > kMaxRanks) Die("a communicator has at most {} ranks", kMaxRanks);
  const auto communicator = std::make_shared<Communicator>(
      Communicator{.fabric = AttachFabric(id),
                   .rank = rank,
                   .ranks = ranks,
                   .device = UseCurrentDevice(),
                   .blocking = Variable("NCCL_COMM_BLOCKING", blocking ? "1" : "0") != "0",
                   .connects_lazily = Variable("NCCL_RUNTIME_CONNECT") != "0"});
  Member& self = communicator->member(rank);
  RequireNccl(self.process.exchange(getpid()) == 0, ncclInvalidUsage,
              "the rank has joined already");
  self.host = HostHash();
  self.slot = TheSettings().gpus[communicator->device].slot;
  self.ranks = ranks;
  self.joined = true;
  AddJob(communicator, communicator->blocking, [=] { return FinishInit(*communicator, id); });
  *handle = Communicators().Add(communicator);  // Set at once, so that another thread can abort.
  ++The<Usage>().communicators;
  ++The<Usage>().communicators_created;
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
    --The<Usage>().communicators;
    return true;
  });
}

}  // namespace

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  return NcclCall(__func__, [&](bool) { *version = NCCL_VERSION_CODE; });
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
  return NcclCall(__func__, [&](bool) { StartInit(handle, ranks, id, rank, true); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return NcclCall(__func__, [&](bool) {
    const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
    RequireNccl(config == nullptr || config->magic == initial.magic, ncclInvalidArgument,
                "the config lacks NCCL_CONFIG_INITIALIZER");
    StartInit(handle, ranks, id, rank, config == nullptr || config->blocking != 0);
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
