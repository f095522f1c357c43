#include "parallel/gpu/nccl_memory.h"

#include "context/log.h"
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
    Trim();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA has failed or is unloading.
  }
}

std::shared_ptr<Storage> NcclMemory::Allocate(int64_t bytes, Stream stream) {
  constexpr int64_t kLeastBytes = 1 << 20;
  constexpr int64_t kMostKeptBytes = 256 << 20;
  if (bytes < kLeastBytes) return nullptr;
  const gpu::RelaxedCapture relaxed;
  std::optional<Block> block = TakeKept(bytes, stream);
  if (!block) {
    if (is_quiet_()) Trim();
    Lock lock(mutex_);
    int64_t kept_bytes = 0;
    for (const Block& kept : kept_) kept_bytes += kept.bytes;
    lock.unlock();
    if (kept_bytes > kMostKeptBytes) return nullptr;
    try {
      block = NewBlock(bytes);
    } catch (const RuntimeError&) {
      return nullptr;  // The pool may still have room.
    }
  }
  return Lend(*block, bytes, stream);
}

std::shared_ptr<Storage> NcclMemory::AllocateRegistered(int64_t bytes, Stream stream,
                                                        const std::shared_ptr<NcclComm>& comm) {
  const gpu::RelaxedCapture relaxed;
  if (is_quiet_()) Trim();
  Block block = NewBlock(bytes);
  block.registered_with = comm;
  std::shared_ptr<Storage> storage = Lend(block, bytes, stream);
  comm->Register(block.data, bytes);
  return storage;
}

// Waiting for another stream's work could mean waiting for a peer, so that must have finished.
std::optional<NcclMemory::Block> NcclMemory::TakeKept(int64_t bytes, Stream stream) {
  const Lock lock(mutex_);
  const auto found = std::ranges::find_if(kept_, [&](const Block& block) {
    return !block.is_registered() && block.bytes == RoundUp(bytes) &&
           (block.last_stream == stream || block.unused->Finished());
  });
  if (found == kept_.end()) return std::nullopt;
  found->unused->Precede(stream);
  Block block = {found->data, found->bytes};
  kept_.erase(found);
  return block;
}

NcclMemory::Block NcclMemory::NewBlock(int64_t bytes) {
  void* data = nullptr;
  CheckNccl(ncclMemAlloc(&data, RoundUp(bytes)), fmt::format("allocating {} bytes", bytes));
  return {data, RoundUp(bytes)};
}

std::shared_ptr<Storage> NcclMemory::Lend(const Block& block, int64_t bytes, Stream stream) {
  const auto keep = [self = shared_from_this(), block](Stream last) {
    Block kept = block;
    kept.last_stream = last;
    kept.unused = std::make_shared<gpu::Event>();
    kept.unused->Record(last);
    const Lock lock(self->mutex_);
    self->kept_.push_back(std::move(kept));
  };
  try {
    return gpu::Adopt(block.data, bytes, stream, keep);
  } catch (const Error&) {  // The context's cap on memory has refused it.
    keep(stream);
    throw;
  }
}

void NcclMemory::DeregisterUnused(NcclComm& comm) {
  const gpu::RelaxedCapture relaxed;
  std::list<Block> unused;
  Lock lock(mutex_);
  for (auto block = kept_.begin(); block != kept_.end();) {
    const auto candidate = block++;
    if (candidate->registered_with.get() == &comm && candidate->unused->Finished())
      unused.splice(unused.end(), kept_, candidate);
  }
  lock.unlock();
  for (Block& block : unused) std::exchange(block.registered_with, nullptr)->Deregister(block.data);
  lock.lock();
  kept_.splice(kept_.end(), unused);
}

bool NcclMemory::Trim() {
  std::vector<void*> unused;
  Lock lock(mutex_);
  if (kept_.empty()) return false;
  gpu::Bind();
  const gpu::RelaxedCapture relaxed;
  std::erase_if(kept_, [&](const Block& block) {
    if (block.is_registered() || !block.unused->Finished()) return false;
    unused.push_back(block.data);
    return true;
  });
  lock.unlock();
  for (void* data : unused) CheckNccl(ncclMemFree(data), "ncclMemFree");
  return !unused.empty();
}

}  // namespace rankwise::internal
