#include "tests/simulated_gpu/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <deque>
#include <map>

#include "tests/simulated_gpu/devices.h"
#include "tests/simulated_gpu/settings.h"

namespace simulated_gpu {
namespace {

constexpr size_t kAlignment = 256;  // What cudaMalloc promises.
constexpr size_t kRetiredKept = 4096;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Memory {
  std::map<const void*, std::shared_ptr<Allocation>> by_address;
  std::set<const Allocation*> mapped;
  std::deque<const void*> retired;
};

thread_local bool on_device = false;
struct sigaction earlier_actions[NSIG];

void ExplainFault(int signal, siginfo_t* info, void* /*context*/) {
  if (on_device) {
    Abort(signal == SIGSEGV
              ? "a kernel touched memory that is out of bounds, freed, or not yet allocated"
              : "a kernel made a misaligned access");
  }
  if (signal == SIGSEGV && info->si_code == SEGV_PKUERR) Abort("host code touched device memory");
  sigaction(signal, &earlier_actions[signal], nullptr);  // A fault recurs, and goes there.
  if (info->si_code <= 0) raise(signal);
}

// The protection key of device memory, or -1 on a processor that has none.
int DeviceKey() {
  static const int key = [] {
    struct sigaction action = {};
    action.sa_sigaction = ExplainFault;
    action.sa_flags = SA_SIGINFO;
    for (const int signal : {SIGSEGV, SIGILL, SIGTRAP}) {
      sigaction(signal, &action, &earlier_actions[signal]);
    }
    return TheSettings().allow_host_access ? -1 : pkey_alloc(0, PKEY_DISABLE_ACCESS);
  }();
  return key;
}

size_t PageBytes() { return sysconf(_SC_PAGESIZE); }
size_t RoundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

std::span<std::byte> Pages(const Allocation& allocation) {
  return allocation.reserved.subspan(PageBytes(), allocation.reserved.size() - 2 * PageBytes());
}

std::array<std::span<std::byte>, 2> Canaries(const Allocation& allocation) {
  const std::span<std::byte> data = allocation.data;
  return {{{data.data() - kAlignment, kAlignment},
           {data.data() + data.size(), RoundUp(data.size(), kAlignment) - data.size()}}};
}

std::shared_ptr<Allocation> Reserve(Allocation::Kind kind, int device, size_t bytes) {
  auto allocation = std::make_shared<Allocation>(kind, device, bytes);
  The<Memory>().by_address[allocation->reserved.data()] = allocation;
  return allocation;
}

}  // namespace

Allocation::Allocation(Kind kind, int device, size_t bytes) : kind(kind), device(device) {
  // Neighbours' canaries differ, so that copying one element too many shows.
  static int count = 0;
  canary = static_cast<std::byte>(0x81 + count++ % 61);
  const size_t padded = RoundUp(bytes, kAlignment);
  const size_t size = RoundUp(kAlignment + padded, PageBytes()) + 2 * PageBytes();
  void* start = mmap(nullptr, size, PROT_NONE, kAnonymous, -1, 0);
  Require(start != MAP_FAILED, cudaErrorMemoryAllocation);
  reserved = {static_cast<std::byte*>(start), size};
  data = reserved.subspan(size - PageBytes() - padded, bytes);
}

Allocation::~Allocation() { munmap(reserved.data(), reserved.size()); }

void Allocation::Map() {
  const std::span<std::byte> pages = Pages(*this);
  if (pkey_mprotect(pages.data(), pages.size(), PROT_READ | PROT_WRITE,
                    kind == Kind::kPinned ? -1 : DeviceKey()) != 0) {
    Die("cannot map {} bytes: {}", pages.size(), std::strerror(errno));
  }
  mapped = true;
  if (!guarded) return;
  const DeviceAccess access;
  std::memset(data.data(), kPoison, data.size());
  for (const std::span<std::byte> side : Canaries(*this)) std::ranges::fill(side, canary);
  The<Memory>().mapped.insert(this);
}

void Allocation::Unmap() {
  if (!mapped) Die("memory is freed before its allocation has run");
  if (guarded) CheckCanaries();
  if (mmap(reserved.data(), reserved.size(), PROT_NONE, kAnonymous | MAP_FIXED, -1, 0) ==
      MAP_FAILED) {
    Die("cannot unmap {} bytes: {}", reserved.size(), std::strerror(errno));
  }
  mapped = false;
  The<Memory>().mapped.erase(this);
}

void Allocation::CheckCanaries() const {
  const DeviceAccess access;
  std::array<std::byte, kAlignment> intact;
  intact.fill(canary);
  for (const std::span<std::byte> side : Canaries(*this)) {
    if (std::memcmp(side.data(), intact.data(), side.size()) != 0) {
      Die("a write went out of bounds, {} an allocation of {} bytes",
          side.data() < data.data() ? "before" : "past", data.size());
    }
  }
}

std::shared_ptr<Allocation> Allocate(Allocation::Kind kind, int device, size_t bytes) {
  const int64_t available = TheSettings().memory_bytes - The<Usage>().bytes;
  Require(std::cmp_less_equal(bytes, available), cudaErrorMemoryAllocation);
  return Reserve(kind, device, bytes);
}

std::shared_ptr<Allocation> AllocateUnguarded(int device, size_t bytes) {
  std::shared_ptr<Allocation> allocation = Reserve(Allocation::Kind::kDevice, device, bytes);
  allocation->guarded = false;
  allocation->owned = true;
  allocation->Map();
  return allocation;
}

void Retire(const std::shared_ptr<Allocation>& allocation) {
  Memory& memory = The<Memory>();
  memory.retired.push_back(allocation->reserved.data());
  if (memory.retired.size() <= kRetiredKept) return;
  memory.by_address.erase(memory.retired.front());
  memory.retired.pop_front();
}

std::shared_ptr<Allocation> FindAllocation(const void* address) {
  const auto& by_address = The<Memory>().by_address;
  const auto next = by_address.upper_bound(address);
  if (next == by_address.begin()) return nullptr;
  const std::shared_ptr<Allocation>& allocation = std::prev(next)->second;
  return address < std::to_address(allocation->reserved.end()) ? allocation : nullptr;
}

void CheckIssuedAccess(std::string_view call, const void* address, size_t bytes, int device) {
  if (bytes == 0) return;
  const std::shared_ptr<Allocation> allocation = FindAllocation(address);
  if (!allocation) Die("{} is given {}, which is not device memory", call, address);
  if (!allocation->owned && allocation->kind != Allocation::Kind::kGraph) {
    Die("{} is given freed memory", call);
  }
  if (allocation->kind != Allocation::Kind::kPinned && allocation->device != device) {
    Die("{} on GPU {} is given memory of GPU {}", call, device, allocation->device);
  }
  const size_t offset = static_cast<const std::byte*>(address) - allocation->data.data();
  const size_t size = allocation->data.size();
  if (offset > size || bytes > size - offset) {
    Die("{} goes out of bounds: {} bytes at offset {} of {}", call, bytes, offset, size);
  }
}

void CheckRunningAccess(std::string_view call, const void* address, size_t bytes) {
  const std::shared_ptr<Allocation> allocation = FindAllocation(address);
  if (bytes > 0 && allocation && !allocation->mapped) {
    Die("{} runs on memory that is freed, or not yet allocated", call);
  }
}

void CheckAllCanaries() {
  for (const Allocation* allocation : The<Memory>().mapped) allocation->CheckCanaries();
}

void FillSparsely(void* address, int value, size_t bytes) {
  auto* first = static_cast<std::byte*>(address);
  const size_t head = -reinterpret_cast<uintptr_t>(address) % PageBytes();
  const size_t pages = bytes > head ? (bytes - head) / PageBytes() * PageBytes() : 0;
  if (value != 0 || pages == 0 || madvise(first + head, pages, MADV_DONTNEED) != 0) {
    std::memset(first, value, bytes);
    return;
  }
  std::memset(first, 0, head);
  std::memset(first + head + pages, 0, bytes - head - pages);
}

DeviceAccess::DeviceAccess() {
  pkey_set(DeviceKey(), 0);
  on_device = true;
}

DeviceAccess::~DeviceAccess() {
  on_device = false;
  pkey_set(DeviceKey(), PKEY_DISABLE_ACCESS);
}

}  // namespace simulated_gpu
