#include "parallel/cpu/shm/gate.h"

#include <sys/mman.h>

#include "context/log.h"

namespace rankwise::internal {

Gate::Gate(const Arena& arena, State& state, bool by_kernel)
    : arena_(arena), state_(state), by_kernel_(by_kernel) {
  state_.closed.store(false, std::memory_order_relaxed);
}

Gate::~Gate() {
  // A closed gate's page stays, or something else could be mapped in its place.
  if (page_ != nullptr && !closed_) munmap(page_, 1);
}

Exposed Gate::Expose(const void* data, int64_t bytes) {
  if (by_kernel_ && page_ == nullptr) {
    void* const page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    by_kernel_ = page != MAP_FAILED;
    if (by_kernel_) page_ = page;
  }
  return {arena_.PositionOf(data, bytes), by_kernel_ ? reinterpret_cast<uintptr_t>(data) : 0,
          reinterpret_cast<uintptr_t>(page_)};
}

void Gate::RequireStillShared(const Exposed& output, const void* data, int64_t bytes) const {
  if (output.position == Arena::kNowhere || arena_.PositionOf(data, bytes) != Arena::kNowhere)
    return;
  Throw<RuntimeError>("its output shares a page with that of a call that has failed");
}

void Gate::Close() {
  closed_ = true;
  state_.closed = true;
  if (page_ != nullptr) mprotect(page_, 1, PROT_NONE);
}

}  // namespace rankwise::internal
