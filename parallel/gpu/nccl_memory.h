#pragma once

#include <list>
#include <memory>

#include "context/mutex.h"
#include "parallel/gpu/nccl_comm.h"
#include "runtime/cuda/device.h"

namespace rankwise::internal {

// Communication tensors' memory, from NCCL's own allocator. That knows no streams, and freeing may
// wait for the whole GPU. So the block of a tensor that is gone is kept here, to be used again or
// freed at a quiet moment. It is safe on any thread.
class NcclMemory : public std::enable_shared_from_this<NcclMemory> {
 public:
  // `is_quiet` says whether no call is in flight, whose peers a free could wait for.
  explicit NcclMemory(std::function<bool()> is_quiet) : is_quiet_(std::move(is_quiet)) {}
  ~NcclMemory();  // Tensors may keep it beyond the job.

  // Null if the ordinary pool had better serve.
  std::shared_ptr<Storage> Allocate(int64_t bytes, Stream stream);

  // For these two, no other thread may be using `comm`. The second makes the blocks of its tensors
  // that are gone ordinary ones, which involves its other members.
  std::shared_ptr<Storage> AllocateRegistered(int64_t bytes, Stream stream,
                                              const std::shared_ptr<NcclComm>& comm);
  void DeregisterUnused(NcclComm& comm);

  // Frees the kept blocks that the GPU is done with and that are not registered. Returns whether
  // there were any.
  bool Trim();

 private:
  struct Block {
    void* data;
    int64_t bytes;
    std::shared_ptr<NcclComm> registered_with = nullptr;
    Stream last_stream = {};
    std::shared_ptr<gpu::Event> unused = nullptr;  // It follows the last tensor's work.

    bool is_registered() const { return registered_with && !registered_with->is_destroyed(); }
  };

  std::optional<Block> TakeKept(int64_t bytes, Stream stream);
  Block NewBlock(int64_t bytes);
  std::shared_ptr<Storage> Lend(const Block& block, int64_t bytes, Stream stream);

  const std::function<bool()> is_quiet_;
  Mutex mutex_;
  std::list<Block> kept_ RW_GUARDED_BY(mutex_);
};

}  // namespace rankwise::internal
