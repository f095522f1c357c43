#pragma once

#include <nccl.h>

#include <atomic>
#include <map>
#include <memory>
#include <span>
#include <string_view>

#include "parallel/gpu/gpu_backend.h"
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
  NcclComm(const ncclUniqueId& id, int rank, int size, const GpuSettings& settings);
  // Every rank of `parent` must come here. With a negative colour, get() is null.
  NcclComm(const NcclComm& parent, int color, int key, const GpuSettings& settings);
  NcclComm(const NcclComm&) = delete;
  NcclComm& operator=(const NcclComm&) = delete;

  ncclComm_t get() const { return comm_; }
  bool is_destroyed() const { return destroyed_; }  // For any thread.

  // Checks a result. NCCL_COMM_BLOCKING=0 overrides our choice, so it may still be in progress.
  void Await(ncclResult_t result, std::string_view action) const;
  void ThrowIfAsyncError() const;

  // For memory of NCCL's allocator. No call may be using what is deregistered.
  void Register(void* data, int64_t bytes);
  void Deregister(const void* data);

  // NCCL needs all ranks to pass registered memory if one does, and at the same places in it. This
  // adds both facts to the signatures, so that ranks that differ in them get a MismatchError.
  void NoteRegisteredMemory(std::span<CallData> calls) const;

  // Waits for this host's other members, and for every CUDA graph that has captured it.
  void Destroy();
  // In one group, because one by one each could wait for another's stuck kernel.
  static void AbortAll(std::span<const std::shared_ptr<NcclComm>> comms);

 private:
  struct Registration {
    int64_t bytes;
    uint64_t serial;
    void* handle;
  };

  ncclConfig_t ConfigFor(const GpuSettings& settings) const;
  uint64_t PlaceOf(const ConstTensorView& view) const;

  const std::string name_;  // NCCL keeps the pointer.
  ncclComm_t comm_ = nullptr;
  std::atomic<bool> destroyed_ = false;
  std::map<const void*, Registration> registrations_;
  uint64_t registered_ = 0;
};

}  // namespace rankwise::internal
