#include "parallel/cpu/shm/neighbour.h"

#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "context/log.h"
#include "runtime/cpu/copy.h"

namespace rankwise::internal {

std::unique_ptr<Neighbour> Neighbour::Open(int rank, const SharedMemory::Address& arena) {
  auto memory =
      SharedMemory::Open(arena, {0, Arena::kFirstSegmentBytes}, SharedMemory::Access::kWrite);
  return std::unique_ptr<Neighbour>(memory ? new Neighbour(rank, std::move(memory)) : nullptr);
}

Neighbour::Neighbour(int rank, std::unique_ptr<SharedMemory> first_segment)
    : rank_(rank), address_(first_segment->address()) {
  starts_[0] = first_segment->data();
  segments_.push_back(std::move(first_segment));
}

std::byte* Neighbour::MapSegment(int segment) const {
  const SharedMemory::Extent extent = header().segments[segment];
  Lock lock(mutex_);
  if (std::byte* const start = starts_[segment]) return start;
  if (auto memory = SharedMemory::Open(address_, extent, SharedMemory::Access::kWrite)) {
    return starts_[segment] = segments_.emplace_back(std::move(memory))->data();
  }
  lock.unlock();
  ThrowUnreachable("its shared memory cannot be mapped. Check `ulimit -v`");
}

// Each copy first touches the gate's page, and the kernel stops at the first fault.
bool Neighbour::CopyByKernel(bool writing, std::byte* own, const Exposed& buffer, int64_t offset,
                             int64_t bytes) const {
  constexpr int64_t kMaxKernelCopy = 2 << 20;  // Short enough to end soon after the gate closes.
  int64_t done = 0;
  do {
    const auto length = static_cast<size_t>(std::min(bytes - done, kMaxKernelCopy));
    std::byte token{};
    const iovec local[] = {{&token, 1}, {own + done, length}};
    const iovec remote[] = {{reinterpret_cast<void*>(buffer.gate_page), 1},
                            {reinterpret_cast<void*>(buffer.address + offset + done), length}};
    const auto copy = writing ? process_vm_writev : process_vm_readv;
    errno = EFAULT;  // For a copy that stops short.
    if (std::cmp_not_equal(copy(address_.pid, local, 2, remote, 2, 0), length + 1)) return false;
    done += static_cast<int64_t>(length);
  } while (done < bytes);
  return true;
}

bool Neighbour::KernelCanCopy() const {
  const Exposed nothing = {.gate_page = header().scratch_address};
  return CopyByKernel(true, nullptr, nothing, 0, 0) && CopyByKernel(false, nullptr, nothing, 0, 0);
}

void Neighbour::Read(const Exposed& buffer, int64_t offset, std::byte* to, int64_t bytes,
                     bool past_cache) const {
  if (bytes <= 0) return;
  if (const std::byte* mapped = Mapped(buffer))
    return CopyBytes(to, mapped + offset, bytes, past_cache);
  if (!CopyByKernel(false, to, buffer, offset, bytes)) ThrowUnreachable(std::strerror(errno));
}

void Neighbour::Write(const std::byte* from, const Exposed& buffer, int64_t offset, int64_t bytes,
                      bool past_cache) const {
  if (bytes <= 0) return;
  if (std::byte* mapped = Mapped(buffer))
    return CopyBytes(mapped + offset, from, bytes, past_cache);
  if (!CopyByKernel(true, const_cast<std::byte*>(from), buffer, offset, bytes)) {
    ThrowUnreachable(std::strerror(errno));
  }
}

void Neighbour::ThrowUnreachable(const char* why) const {
  Throw<PeerError>("the buffer of rank {} is out of reach: {}", rank_, why);
}

}  // namespace rankwise::internal
