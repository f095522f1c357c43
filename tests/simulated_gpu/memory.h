#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

// Memory that CUDA allocated. Each allocation has pages of its own between two guard pages, and
// canaries fill what it leaves of them.
namespace simulated_gpu {

inline constexpr int kPoison = 0xcd;

struct Allocation {
  enum class Kind { kPinned, kDevice, kNccl, kStreamOrdered, kGraph };

  Allocation(Kind kind, int device, size_t bytes);
  ~Allocation();
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  void Map();
  void Unmap();
  void CheckCanaries() const;

  Kind kind;
  const int device;
  std::span<std::byte> reserved;  // Guard pages included.
  std::span<std::byte> data;
  std::byte canary;
  bool guarded = true;  // Whether it has poison and canaries.
  bool owned = false;   // As the host sees it: no free has been issued.
  bool mapped = false;  // As the streams see it: its allocation has run, and its free has not.
};

std::shared_ptr<Allocation> Allocate(Allocation::Kind kind, int device, size_t bytes);
// Device memory that is not guarded or counted, so that pages which nobody uses cost nothing.
std::shared_ptr<Allocation> AllocateUnguarded(int device, size_t bytes);
// What cudaMalloc and cudaFree do, for each kind of memory that is not ordered by a stream.
void* AllocateNow(Allocation::Kind kind, size_t bytes);
void FreeNow(const void* address, Allocation::Kind kind);
// Keeps a freed allocation's addresses out of use for a while, so that stale pointers are known.
void Retire(const std::shared_ptr<Allocation>& allocation);
// Null for pageable host memory.
std::shared_ptr<Allocation> FindAllocation(const void* address);

// Both abort unless `device` may use the bytes: as work is issued, and as it runs.
void CheckIssuedAccess(std::string_view call, const void* address, size_t bytes, int device);
void CheckRunningAccess(std::string_view call, const void* address, size_t bytes);

void CheckAllCanaries();

// A memset that hands whole pages of zeros back to the system. The real NCCL clears hundreds of
// megabytes that its inert kernels never use.
void FillSparsely(void* address, int value, size_t bytes);

// Only while this lives may the thread touch device memory. A fault is then blamed on a kernel.
class DeviceAccess {
 public:
  DeviceAccess();
  ~DeviceAccess();
};

}  // namespace simulated_gpu
