#include "rankwise/parallel/nccl/nccl_comm.h"

#include <utility>

#include "rankwise/context/log.h"
#include "rankwise/runtime/backoff.h"

namespace rankwise::internal {

void CheckNccl(ncclResult_t result, std::string_view action) {
  if (result == ncclSuccess) return;
  const std::string_view detail = ncclGetLastError(nullptr);
  Throw<RuntimeError>("{} failed: {}{}{}", action, ncclGetErrorString(result),
                      detail.empty() ? "" : ": ", detail);
}

NcclComm::NcclComm(const ncclUniqueId& id, int rank, int size) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 1;
  Await(ncclCommInitRankConfig(&comm_, size, id, rank, &config), "ncclCommInitRankConfig");
}

void NcclComm::Await(ncclResult_t result, std::string_view action) const {
  for (Backoff backoff(Backoff::Style::kYield); result == ncclInProgress; backoff.Pause()) {
    CheckNccl(ncclCommGetAsyncError(comm_, &result), "ncclCommGetAsyncError");
  }
  CheckNccl(result, action);
}

void NcclComm::ThrowIfAsyncError() const {
  ncclResult_t state = ncclSuccess;
  CheckNccl(ncclCommGetAsyncError(comm_, &state), "ncclCommGetAsyncError");
  if (state != ncclInProgress) CheckNccl(state, "NCCL");
}

void NcclComm::Destroy() {
  Await(ncclCommFinalize(comm_), "ncclCommFinalize");
  CheckNccl(ncclCommDestroy(std::exchange(comm_, nullptr)), "ncclCommDestroy");
}

void NcclComm::AbortAll(std::span<const std::shared_ptr<NcclComm>> comms) {
  ncclGroupStart();
  for (const auto& comm : comms) ncclCommAbort(std::exchange(comm->comm_, nullptr));
  ncclGroupEnd();
}

}  // namespace rankwise::internal
