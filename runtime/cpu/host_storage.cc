#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>

#include "context/log.h"
#include "runtime/memory_budget.h"
#include "runtime/storage.h"

namespace rankwise::internal {
namespace {

constexpr size_t kCacheLine = 64;
constexpr int64_t kHugePage = int64_t{2} << 20;
// glibc reuses smaller blocks without clearing them again, unless they are aligned to a huge page.
constexpr int64_t kNeverRecycledBytes = int64_t{32} << 20;

class HostStorage : public Storage {
 public:
  explicit HostStorage(int64_t bytes) : charge_(Location::kCpu, bytes) {
    const size_t alignment = bytes >= kNeverRecycledBytes ? kHugePage : kCacheLine;
    if (posix_memalign(&data_, alignment, bytes) != 0) {
      Throw<RuntimeError>("cannot allocate {} bytes on the CPU: out of memory", bytes);
    }
    if (bytes >= 2 * kHugePage) {  // Huge pages spare a large tensor most of its page faults.
      const int64_t skipped = -reinterpret_cast<uintptr_t>(data_) % kHugePage;
      madvise(static_cast<char*>(data_) + skipped, (bytes - skipped) / kHugePage * kHugePage,
              MADV_HUGEPAGE);
    }
  }
  ~HostStorage() override { std::free(data_); }

  void* data() const override { return data_; }

 private:
  MemoryCharge charge_;
  void* data_ = nullptr;
};

}  // namespace

std::shared_ptr<Storage> AllocateOnHost(int64_t bytes) {
  return std::make_shared<HostStorage>(bytes);
}

}  // namespace rankwise::internal
