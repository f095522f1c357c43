#include "parallel/cpu/shm/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "context/log.h"
#include "runtime/memory_budget.h"

namespace rankwise::internal {
namespace {

constexpr int64_t kGrain = 4096;
constexpr int64_t kReturnPagesFrom = int64_t{2} << 20;
static_assert(sizeof(Arena::Header) <= kGrain);

int64_t RoundedUp(int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; }

class ArenaStorage : public Storage {
 public:
  ArenaStorage(std::shared_ptr<Arena> arena, Arena::Block block, int64_t bytes)
      : charge_(Location::kCpu, bytes), arena_(std::move(arena)), block_(std::move(block)) {}

  void* data() const override { return block_.data(); }

  void RequireAccess() const override {
    if (arena_->IsAccessible()) return;
    Throw<RuntimeError>("a forked child has no access to a communication tensor; copy it first");
  }

 private:
  MemoryCharge charge_;
  std::shared_ptr<Arena> arena_;
  Arena::Block block_;
};

}  // namespace

std::shared_ptr<Arena> Arena::Create() {
  constexpr int64_t kLeastCapacity = int64_t{256} << 20;
  const int64_t capacity = std::min<int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                                             SharedMemory::MaxFileBytes());
  if (capacity < kLeastCapacity) return nullptr;
  auto memory = SharedMemory::Create("rankwise-arena", kFirstSegmentBytes);
  return memory ? std::make_shared<Arena>(std::move(memory), capacity) : nullptr;
}

Arena::Arena(std::unique_ptr<SharedMemory> first_segment, int64_t capacity)
    : capacity_(capacity), segments_{std::move(first_segment)} {
  Header& header = *reinterpret_cast<Header*>(At(0));
  header.scratch_address = reinterpret_cast<uintptr_t>(&header.scratch);
  free_.Give(kGrain, kFirstSegmentBytes - kGrain);
}

int64_t Arena::Find(const void* data) const {
  for (int64_t segment = segment_count_.load(std::memory_order_acquire); segment-- > 0;) {
    const SharedMemory& memory = *segments_[segment];
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(memory.data());
    if (std::cmp_less(offset, memory.size())) return segment << kOffsetBits | offset;
  }
  return kNowhere;
}

int64_t Arena::PositionOf(const void* data, int64_t bytes) const {
  const int64_t position = Find(data);
  if (position == kNowhere || !any_unshared_) return position;
  const Lock lock(mutex_);
  return IsUnshared(position, bytes) ? kNowhere : position;
}

bool Arena::IsUnshared(int64_t position, int64_t bytes) const {
  return std::ranges::any_of(unshared_, [&](const auto& range) {
    return position < range.second && range.first < position + bytes;
  });
}

void Arena::Unshare(const void* data, int64_t bytes) {
  const int64_t position = Find(data);
  if (position == kNowhere || bytes == 0) return;
  const int64_t page = sysconf(_SC_PAGESIZE);
  const Lock lock(mutex_);
  any_unshared_ = true;
  // A page that is private already is left alone, since mapping it again would lose its values.
  for (int64_t begin = position / page * page, end = begin; begin < position + bytes;
       begin = end + page) {
    for (end = begin; end < position + bytes && !IsUnshared(end, 1);) end += page;
    if (end == begin) continue;
    unshared_.emplace_back(begin, end);
    if (!segments_[SegmentOf(position)]->MakePrivate(At(begin), end - begin)) {
      Log(Message("a frozen peer may still write to the output of the call that has failed"));
    }
  }
}

Arena::Block Arena::Take(int64_t bytes) {
  Block block = TakeWithin(bytes, capacity_);
  if (!block) {
    Throw<RuntimeError>(
        "cannot get {} more bytes of shared memory. Check `ulimit -v` and `ulimit -f`", bytes);
  }
  return block;
}

std::shared_ptr<Storage> Arena::AllocateTensor(int64_t bytes) {
  if (bytes > capacity_) return nullptr;
  Block block = TakeWithin(bytes, capacity_ / 4 * 3);
  if (!block) return nullptr;
  return std::make_shared<ArenaStorage>(shared_from_this(), std::move(block), bytes);
}

bool Arena::ReserveKeptStaging() {
  if (--kept_stagings_left_ >= 0) return true;
  ReturnKeptStaging();
  return false;
}

Arena::Block Arena::TakeWithin(int64_t bytes, int64_t file_limit) {
  bytes = std::max(RoundedUp(bytes, kGrain), kGrain);
  Block block;
  const Lock lock(mutex_);
  std::optional<int64_t> position = free_.Take(bytes);
  if (!position) {
    // Growing by at least half keeps the segments few. Near a limit, just enough has to do.
    for (const int64_t wanted : {std::max(bytes, file_bytes_ / 2), bytes}) {
      const int64_t size = RoundedUp(wanted, kReturnPagesFrom);
      if (size <= file_limit - file_bytes_ && AddSegment(size)) break;
    }
    position = free_.Take(bytes);
  }
  if (!position) return block;
  block.arena_ = this;
  block.position_ = *position;
  block.bytes_ = bytes;
  return block;
}

bool Arena::AddSegment(int64_t bytes) {
  const int64_t segment = segment_count_;
  const SharedMemory::Extent extent = {file_bytes_, bytes};
  if (segment == kMaxSegments) return false;
  segments_[segment] = segments_[0]->Grow(extent);
  if (!segments_[segment]) return false;
  reinterpret_cast<Header*>(At(0))->segments[segment] = extent;
  file_bytes_ += bytes;
  free_.Give(segment << kOffsetBits, bytes);
  ++segment_count_;
  return true;
}

void Arena::Release(int64_t position, int64_t bytes) {
  if (!reuse_ || !IsAccessible()) return;
  if (bytes >= kReturnPagesFrom || any_unshared_) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t begin = RoundedUp(position, page);
    const int64_t length = std::max<int64_t>((position + bytes) / page * page - begin, 0);
    const bool shared = PositionOf(At(position), bytes) != kNowhere;
    madvise(At(begin), length, shared ? MADV_REMOVE : MADV_DONTNEED);
    if (!shared) return;
  }
  const Lock lock(mutex_);
  free_.Give(position, bytes);
}

}  // namespace rankwise::internal
