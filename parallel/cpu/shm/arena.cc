#include "parallel/cpu/shm/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <thread>

#include "context/log.h"
#include "runtime/memory_budget.h"

namespace rankwise::internal {
namespace {

constexpr int64_t kGrain = 4096;
constexpr int64_t kReturnPagesFrom = int64_t{2} << 20;

class ArenaStorage : public Storage {
 public:
  ArenaStorage(std::shared_ptr<Arena> arena, Arena::Block block, int64_t bytes)
      : charge_(Location::kCpu, bytes), arena_(std::move(arena)), block_(std::move(block)) {}

  void* data() const override { return block_.data(); }

 private:
  MemoryCharge charge_;
  std::shared_ptr<Arena> arena_;
  Arena::Block block_;
};

}  // namespace

Arena::Arena(std::unique_ptr<SharedMemory> memory) : memory_(std::move(memory)) {
  free_[kGrain] = memory_->size() - kGrain;
  // If this fails, so do the neighbours' trials of the gate.
  header().gate = reinterpret_cast<uintptr_t>(
      mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

Arena::~Arena() {
  // A closed gate stays, or something else could be mapped in its place.
  if (!header().withdrawn) munmap(reinterpret_cast<void*>(header().gate), 1);
}

void Arena::Withdraw() {
  if (header().withdrawn.exchange(true)) return;
  mprotect(reinterpret_cast<void*>(header().gate), 1, PROT_NONE);
  std::this_thread::sleep_for(std::chrono::milliseconds(30));  // For a copy that is past the gate.
}

Arena::Block Arena::Take(int64_t bytes) {
  Block block = TakeBelow(bytes, memory_->size());
  if (!block)
    Throw<RuntimeError>("this rank's {} bytes of shared memory are used up", memory_->size());
  return block;
}

std::shared_ptr<Storage> Arena::AllocateTensor(int64_t bytes) {
  Block block = TakeBelow(bytes, memory_->size() / 4 * 3);
  if (!block) return nullptr;
  return std::make_shared<ArenaStorage>(shared_from_this(), std::move(block), bytes);
}

bool Arena::ReserveKeptStaging() {
  if (--kept_lanes_left_ >= 0) return true;
  ReturnKeptStaging();
  return false;
}

Arena::Block Arena::TakeBelow(int64_t bytes, int64_t limit) {
  bytes = std::max((bytes + kGrain - 1) / kGrain * kGrain, kGrain);
  const std::lock_guard lock(mutex_);
  Block block;
  for (auto hole = free_.begin(); hole != free_.end() && hole->first <= limit - bytes; ++hole) {
    if (hole->second < bytes) continue;
    block.arena_ = this;
    block.offset_ = hole->first;
    block.bytes_ = bytes;
    auto rest = free_.extract(hole);
    rest.key() += bytes;
    rest.mapped() -= bytes;
    if (rest.mapped() > 0) free_.insert(std::move(rest));
    break;
  }
  return block;
}

void Arena::Release(int64_t offset, int64_t bytes) {
  if (!reuse_) return;
  // A forked child shares these pages with its parent, which still uses them.
  if (bytes >= kReturnPagesFrom && getpid() == memory_->address().pid) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t begin = (offset + page - 1) / page * page;
    madvise(memory_->data() + begin, (offset + bytes) / page * page - begin, MADV_REMOVE);
  }
  const std::lock_guard lock(mutex_);
  auto hole = free_.emplace(offset, bytes).first;
  if (hole != free_.begin() && std::prev(hole)->first + std::prev(hole)->second == offset) {
    std::prev(hole)->second += bytes;
    hole = std::prev(free_.erase(hole));
  }
  const auto next = std::next(hole);
  if (next != free_.end() && next->first == hole->first + hole->second) {
    hole->second += next->second;
    free_.erase(next);
  }
}

}  // namespace rankwise::internal
