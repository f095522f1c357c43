#pragma once

#include <functional>
#include <list>
#include <memory>

#include "context/mutex.h"
#include "runtime/cuda/device.h"

namespace rankwise::internal {

// Communication tensors' memory, from NCCL's own allocator. That knows no streams, and freeing may
// wait for the whole GPU. So the block of a tensor that is gone is kept here, to be used again or
// freed at a quiet moment. It is safe on any thread.
class NcclMemory : public std::enable_shared_from_this<NcclMemory> {
 public:
  ~NcclMemory();

  // A block that was not registered, and that `stream` can use at once. Null if there is none.
  std::shared_ptr<Storage> Reuse(int64_t bytes, Stream stream);
  std::shared_ptr<Storage> Allocate(int64_t bytes, Stream stream, bool for_registering);

  // Frees the kept blocks that the GPU is done with. Each is passed to `deregister` first.
  void Trim(const std::function<void(const void*)>& deregister);
  int64_t kept_bytes();

 private:
  struct Block {
    void* data;
    int64_t bytes;
    bool registered;
    Stream last_stream = {};
    std::shared_ptr<gpu::Event> unused = nullptr;  // It follows the last tensor's work.
  };

  std::shared_ptr<Storage> Lend(const Block& block, int64_t bytes, Stream stream);
  void Keep(Block block);

  Mutex mutex_;
  std::list<Block> kept_ RW_GUARDED_BY(mutex_);
  int64_t kept_bytes_ RW_GUARDED_BY(mutex_) = 0;
};

}  // namespace rankwise::internal
