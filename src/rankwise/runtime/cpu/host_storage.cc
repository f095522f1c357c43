#include <sys/mman.h>

#include <cstdlib>

#include "rankwise/context/log.h"
#include "rankwise/runtime/memory_budget.h"
#include "rankwise/runtime/storage.h"

namespace rankwise::internal {
namespace {

constexpr size_t kCacheLine = 64;
constexpr int64_t kHugePage = int64_t{2} << 20;

class HostStorage : public Storage {
 public:
  explicit HostStorage(int64_t bytes) : charge_(Location::kCpu, bytes) {
    // Huge pages spare a large tensor most of its page faults.
    const bool large = bytes >= 2 * kHugePage;
    if (posix_memalign(&data_, large ? kHugePage : kCacheLine, bytes) != 0) {
      Throw<RuntimeError>("cannot allocate {} bytes on the CPU: out of memory", bytes);
    }
    if (large) madvise(data_, bytes, MADV_HUGEPAGE);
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
