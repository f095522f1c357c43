#include "parallel/cpu/shm/neighbour.h"

#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "context/log.h"
#include "runtime/cpu/copy.h"

namespace rankwise::internal {
namespace {

constexpr int64_t kMaxKernelCopy = 2 << 20;  // Short enough to end soon after a withdrawal.

}  // namespace

// Each copy first touches the neighbour's gate, and the kernel stops at the first fault.
bool Neighbour::CopyByKernel(bool writing, std::byte* own, uintptr_t theirs, int64_t bytes) const {
  int64_t done = 0;
  do {
    const auto length = static_cast<size_t>(std::min(bytes - done, kMaxKernelCopy));
    std::byte token{};
    const iovec local[] = {{&token, 1}, {own + done, length}};
    const iovec remote[] = {{reinterpret_cast<void*>(header().gate), 1},
                            {reinterpret_cast<void*>(theirs + done), length}};
    const auto copy = writing ? process_vm_writev : process_vm_readv;
    errno = EFAULT;  // For a copy that stops short.
    if (std::cmp_not_equal(copy(arena_->address().pid, local, 2, remote, 2, 0), length + 1))
      return false;
    done += static_cast<int64_t>(length);
  } while (done < bytes);
  return true;
}

bool Neighbour::KernelCanCopy() const {
  return CopyByKernel(true, nullptr, 0, 0) && CopyByKernel(false, nullptr, 0, 0);
}

void Neighbour::Read(const Exposed& buffer, int64_t offset, std::byte* to, int64_t bytes,
                     bool past_cache) const {
  if (const std::byte* mapped = Mapped(buffer))
    return CopyBytes(to, mapped + offset, bytes, past_cache);
  if (bytes > 0 && !CopyByKernel(false, to, buffer.address + offset, bytes)) ThrowUnreachable();
}

void Neighbour::Write(const std::byte* from, const Exposed& buffer, int64_t offset, int64_t bytes,
                      bool past_cache) const {
  if (std::byte* mapped = Mapped(buffer))
    return CopyBytes(mapped + offset, from, bytes, past_cache);
  if (bytes > 0 &&
      !CopyByKernel(true, const_cast<std::byte*>(from), buffer.address + offset, bytes))
    ThrowUnreachable();
}

void Neighbour::ThrowUnreachable() const {
  Throw<PeerError>("the buffer of rank {} is out of reach: {}", rank_,
                   header().withdrawn ? "its call has failed" : std::strerror(errno));
}

}  // namespace rankwise::internal
