#include "parallel/gpu/nccl_memory.h"

#include "context/log.h"
#include "parallel/gpu/nccl_comm.h"
#include "runtime/cuda/device_storage.h"

namespace rankwise::internal {
namespace {

// The driver maps no less at a time.
int64_t RoundUp(int64_t bytes) {
  constexpr int64_t kGranule = 2 << 20;
  return (bytes + kGranule - 1) / kGranule * kGranule;
}

}  // namespace

NcclMemory::~NcclMemory() {
  try {
    Trim([](const void*) {});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA has failed or is unloading.
  }
}

std::shared_ptr<Storage> NcclMemory::Reuse(int64_t bytes, Stream stream) {
  const gpu::RelaxedCapture relaxed;
  Lock lock(mutex_);
  // Waiting for another stream's work could mean waiting for a peer.
  const auto found = std::ranges::find_if(kept_, [&](const Block& block) {
    return !block.registered && block.bytes == RoundUp(bytes) &&
           (block.last_stream == stream || block.unused->Finished());
  });
  if (found == kept_.end()) return nullptr;
  found->unused->Precede(stream);
  const Block block = *found;
  kept_.erase(found);
  kept_bytes_ -= block.bytes;
  lock.unlock();
  return Lend(block, bytes, stream);
}

std::shared_ptr<Storage> NcclMemory::Allocate(int64_t bytes, Stream stream, bool for_registering) {
  const gpu::RelaxedCapture relaxed;
  void* data = nullptr;
  CheckNccl(ncclMemAlloc(&data, RoundUp(bytes)), fmt::format("allocating {} bytes", bytes));
  return Lend({data, RoundUp(bytes), for_registering}, bytes, stream);
}

std::shared_ptr<Storage> NcclMemory::Lend(const Block& block, int64_t bytes, Stream stream) {
  const auto release = [self = shared_from_this(), block](Stream last) {
    Block unused = {block.data, block.bytes, block.registered, last,
                    std::make_shared<gpu::Event>()};
    unused.unused->Record(last);
    self->Keep(std::move(unused));
  };
  try {
    return gpu::Adopt(block.data, bytes, stream, release);
  } catch (const Error&) {  // The context's cap on memory has refused it.
    release(stream);
    throw;
  }
}

void NcclMemory::Keep(Block block) {
  const Lock lock(mutex_);
  kept_bytes_ += block.bytes;
  kept_.push_back(std::move(block));
}

void NcclMemory::Trim(const std::function<void(const void*)>& deregister) {
  std::list<Block> unused;
  Lock lock(mutex_);
  if (kept_.empty()) return;
  gpu::Bind();
  const gpu::RelaxedCapture relaxed;
  for (auto block = kept_.begin(); block != kept_.end();) {
    const auto candidate = block++;
    if (!candidate->unused->Finished()) continue;
    kept_bytes_ -= candidate->bytes;
    unused.splice(unused.end(), kept_, candidate);
  }
  lock.unlock();
  for (const Block& block : unused) {
    deregister(block.data);
    CheckNccl(ncclMemFree(block.data), "ncclMemFree");
  }
}

int64_t NcclMemory::kept_bytes() {
  const Lock lock(mutex_);
  return kept_bytes_;
}

}  // namespace rankwise::internal
