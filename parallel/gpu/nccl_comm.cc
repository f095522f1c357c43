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

ncclConfig_t NcclComm::ConfigFor(const GpuSettings& settings) const {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 1;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  config.commName = name_.c_str();
#endif
  const auto [least, most] = settings.ctas;
  if (least > 0) config.minCTAs = least;
  // NCCL refuses a lower limit that has no upper one.
  if (least > 0 || most > 0) config.maxCTAs = most > 0 ? most : CtaLimits::kMost;
  return config;
}

NcclComm::NcclComm(const ncclUniqueId& id, int rank, int size, const GpuSettings& settings)
    : name_(settings.name) {
  ncclConfig_t config = ConfigFor(settings);
  Await(ncclCommInitRankConfig(&comm_, size, id, rank, &config), "ncclCommInitRankConfig");
}

NcclComm::NcclComm(const NcclComm& parent, int color, int key, const GpuSettings& settings)
    : name_(settings.name) {
  ncclConfig_t config = ConfigFor(settings);
  const ncclResult_t result =
      ncclCommSplit(parent.comm_, color < 0 ? NCCL_SPLIT_NOCOLOR : color, key, &comm_, &config);
  parent.Await(result, "ncclCommSplit");
  if (comm_ != nullptr && result == ncclInProgress) Await(result, "ncclCommSplit");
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

void NcclComm::Register(void* data, int64_t bytes) {
  void* handle = nullptr;
  Await(ncclCommRegister(comm_, data, bytes, &handle), "ncclCommRegister");
  registrations_[data] = {bytes, ++registered_, handle};
}

void NcclComm::Deregister(const void* data) {
  const auto entry = registrations_.extract(data);
  // With NCCL_LOCAL_REGISTER=0 there is no handle.
  if (entry && entry.mapped().handle != nullptr)
    Await(ncclCommDeregister(comm_, entry.mapped().handle), "ncclCommDeregister");
}

// A hash of which registered tensor the view is in and where, or 0 if it is in none.
uint64_t NcclComm::PlaceOf(const ConstTensorView& view) const {
  const auto next = registrations_.upper_bound(view.data());
  if (next == registrations_.begin()) return 0;
  const auto& [start, registration] = *std::prev(next);
  const int64_t offset =
      reinterpret_cast<uintptr_t>(view.data()) - reinterpret_cast<uintptr_t>(start);
  const bool is_inside = offset + (view.size() > 0 ? 1 : 0) <= registration.bytes;
  return is_inside ? Mix(Mix(0, registration.serial), offset) : 0;
}

void NcclComm::NoteRegisteredMemory(std::span<CallData> calls) const {
  if (registrations_.empty()) return;
  for (CallData& call : calls) {
    Signature& signature = call.signature;
    uint64_t input = PlaceOf(call.input);
    uint64_t output = PlaceOf(call.output);
    signature.registered = input != 0 || output != 0 ? 1 : 0;
    // Places matter where the NVLink switch may reach all ranks' buffers by one address.
    const bool is_symmetric = signature.kind == CallKind::kAllReduce ||
                              signature.kind == CallKind::kAllGather ||
                              signature.kind == CallKind::kReduceScatter;
    if (signature.registered == 0 || !is_symmetric || signature.count == 0) continue;
    // The switch does not touch the smaller buffer, which may be each rank's own part of a tensor.
    if (signature.kind == CallKind::kAllGather) input = 0;
    if (signature.kind == CallKind::kReduceScatter) output = 0;
    signature.table_hash = Mix(Mix(0, input), output);
  }
}

void NcclComm::Destroy() {
  Await(ncclCommFinalize(comm_), "ncclCommFinalize");
  CheckNccl(ncclCommDestroy(std::exchange(comm_, nullptr)), "ncclCommDestroy");
  destroyed_ = true;
}

void NcclComm::AbortAll(std::span<const std::shared_ptr<NcclComm>> comms) {
  ncclGroupStart();
  for (const auto& comm : comms) ncclCommAbort(std::exchange(comm->comm_, nullptr));
  ncclGroupEnd();
}

}  // namespace rankwise::internal
