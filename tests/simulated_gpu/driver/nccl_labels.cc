// Stands between a program and NCCL, so that the trace can say which calls a kernel carries out.

#include <dlfcn.h>
#include <nccl.h>

#include <map>

#include "tests/simulated_gpu/driver/driver.h"
#include "tests/simulated_gpu/trace.h"

namespace simulated_gpu {
namespace {

constexpr std::string_view kPrefix = "nccl";

struct Labels {
  std::map<cudaStream_t, std::string> pending;
  std::set<std::string> taken;
};

// Calls NCCL's own `name`. Empty transfers only open connections, so they are left unnamed.
template <auto kWrapper, class... Arguments>
ncclResult_t Forward(const char* name, size_t count, cudaStream_t stream, Arguments... arguments) {
  static const auto real = reinterpret_cast<decltype(kWrapper)>(dlsym(RTLD_NEXT, name));
  if (trace::IsOn() && count > 0) {
    const std::lock_guard lock(TheLock());
    The<Labels>().pending[stream] += fmt::format(" {}", name + kPrefix.size());
  }
  return real(arguments..., stream);
}

}  // namespace

std::string_view TakeNcclLabel(cudaStream_t stream) {
  if (!trace::IsOn()) return kPrefix;
  Labels& labels = The<Labels>();
  return *labels.taken.insert(std::string(kPrefix) + std::exchange(labels.pending[stream], {}))
              .first;
}

extern "C" {

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  return Forward<ncclAllReduce>(__func__, count, stream, input, output, count, type, op, handle);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  return Forward<ncclReduceScatter>(__func__, count, stream, input, output, count, type, op,
                                    handle);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return Forward<ncclAllGather>(__func__, count, stream, input, output, count, type, handle);
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return Forward<ncclSend>(__func__, count, stream, input, count, type, peer, handle);
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return Forward<ncclRecv>(__func__, count, stream, output, count, type, peer, handle);
}

}  // extern "C"
}  // namespace simulated_gpu
