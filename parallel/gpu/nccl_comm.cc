#include "parallel/gpu/nccl_comm.h"

#include <utility>

#include "context/log.h"
#include "runtime/backoff.h"

namespace rankwise::internal {

void CheckNccl(ncclResult_t result, std::string_view action) {
  if (result == ncclSuccess) return;
  const std::string_view detail = ncclGetLastError(nullptr);
  Throw<RuntimeError>("{} failed: {}{}{}", action, ncclGetErrorString(result),
                      detail.empty() ? "" : ": ", detail);
}

ncclDataType_t NcclTypeOf(DType dtype) {
  switch (dtype) {  // clang-format off
    case DType::kInt8: return ncclInt8;
    case DType::kInt32: return ncclInt32;
    case DType::kInt64: return ncclInt64;
    case DType::kUInt32: return ncclUint32;
    case DType::kUInt64: return ncclUint64;
    case DType::kFloat16: return ncclFloat16;
    case DType::kBFloat16: return ncclBfloat16;
    case DType::kFloat32: return ncclFloat32;
    case DType::kFloat64: return ncclFloat64;
    default: return ncclUint8;
  }  // clang-format on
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
