#include "tests/parallel/nccl_spy.h"

#include <nccl.h>

#include <atomic>

#include "tests/support/job_main.h"

namespace {

std::atomic<int64_t> calls = 0;
std::atomic<int64_t> input_bytes = 0;

int WidthOf(ncclDataType_t type) {
  if (type == ncclInt8 || type == ncclUint8) return 1;
  if (type == ncclFloat16 || type == ncclBfloat16) return 2;
  return type == ncclInt32 || type == ncclUint32 || type == ncclFloat32 ? 4 : 8;
}

void Count(size_t elements, ncclDataType_t type) {
  ++calls;
  input_bytes += static_cast<int64_t>(elements) * WidthOf(type);
}

}  // namespace

NcclTraffic TakeNcclTraffic() { return {calls.exchange(0), input_bytes.exchange(0)}; }

extern "C" {

decltype(ncclAllReduce) __real_ncclAllReduce;
decltype(ncclReduce) __real_ncclReduce;
decltype(ncclReduceScatter) __real_ncclReduceScatter;

ncclResult_t __wrap_ncclAllReduce(const void* input, void* output, size_t count,
                                  ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                                  cudaStream_t stream) {
  Count(count, type);
  return __real_ncclAllReduce(input, output, count, type, op, comm, stream);
}

ncclResult_t __wrap_ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  Count(count, type);
  return __real_ncclReduce(input, output, count, type, op, root, comm, stream);
}

// The tests use the world's group only.
ncclResult_t __wrap_ncclReduceScatter(const void* input, void* output, size_t count,
                                      ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                                      cudaStream_t stream) {
  Count(count * TheJob().world().size(), type);
  return __real_ncclReduceScatter(input, output, count, type, op, comm, stream);
}

}  // extern "C"
