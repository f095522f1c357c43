#pragma once

#include <nccl.h>

#include <memory>
#include <span>
#include <string_view>

#include "rankwise/runtime/dtype.h"

namespace rankwise::internal {

void CheckNccl(ncclResult_t result, std::string_view action);

// Bytes, for a dtype that NCCL lacks.
ncclDataType_t NcclTypeOf(DType dtype);

// One NCCL communicator. It is a blocking one, because a non-blocking one starts a thread for every
// call; the monitor bounds what blocks. One thread uses it at a time, with the GPU bound.
//
// Freeing it can wait for peers, so that is never done implicitly.
class NcclComm {
 public:
  NcclComm(const ncclUniqueId& id, int rank, int size);
  NcclComm(const NcclComm&) = delete;
  NcclComm& operator=(const NcclComm&) = delete;

  ncclComm_t get() const { return comm_; }

  // Checks a result. NCCL_COMM_BLOCKING=0 overrides our choice, so it may still be in progress.
  void Await(ncclResult_t result, std::string_view action) const;
  void ThrowIfAsyncError() const;

  // Waits for this host's other members, and for every CUDA graph that has captured it.
  void Destroy();
  // In one group, because one by one each could wait for another's stuck kernel.
  static void AbortAll(std::span<const std::shared_ptr<NcclComm>> comms);

 private:
  ncclComm_t comm_ = nullptr;
};

}  // namespace rankwise::internal
