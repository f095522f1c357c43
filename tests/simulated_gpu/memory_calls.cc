// The calls that allocate, free, copy and fill.

#include <cstring>

#include "tests/simulated_gpu/memory.h"
#include "tests/simulated_gpu/settings.h"
#include "tests/simulated_gpu/streams.h"

namespace simulated_gpu {
namespace {

using Kind = Allocation::Kind;

struct Pool {
  static constexpr std::string_view kName = "memory pool";
  int device = 0;
};
auto& Pools() { return The<Handles<cudaMemPool_t, Pool>>(); }

void SetOwned(Allocation& allocation, bool owned) {
  const int change = int{owned} - int{std::exchange(allocation.owned, owned)};
  const int64_t bytes = change * std::ssize(allocation.data);
  Usage& usage = The<Usage>();
  usage.allocations += change;
  usage.bytes += bytes;
  if (allocation.kind != Kind::kPinned) usage.device_bytes += bytes;
  if (allocation.kind == Kind::kNccl) usage.nccl_bytes += bytes;
  usage.peak_device_bytes = std::max(usage.peak_device_bytes, usage.device_bytes);
}

void* AllocateInOrder(size_t bytes, int device, Stream& stream) {
  if (!stream.capture) RefuseUnsafeCallDuringCapture();
  if (bytes == 0) return nullptr;
  const auto allocation =
      Allocate(stream.capture ? Kind::kGraph : Kind::kStreamOrdered, device, bytes);
  Enqueue(stream, {.on_submit = [allocation](const OpPtr&) { SetOwned(*allocation, true); },
                   .run = [allocation] { allocation->Map(); }});
  if (stream.capture) stream.capture->graph->allocations.push_back(allocation);
  return allocation->data.data();
}

// The calls that free kDevice memory also take what streams and graphs allocated.
std::shared_ptr<Allocation> FindToFree(const void* address, Kind kind) {
  std::shared_ptr<Allocation> allocation = FindAllocation(address);
  Require(allocation && allocation->data.data() == address, cudaErrorInvalidValue);
  const bool ordered = allocation->kind == Kind::kStreamOrdered || allocation->kind == Kind::kGraph;
  Require(kind == (ordered ? Kind::kDevice : allocation->kind), cudaErrorInvalidValue);
  return allocation;
}

void Disown(Allocation& allocation) {
  if (!allocation.owned) Die("memory is freed twice");
  SetOwned(allocation, false);
}

void Release(const std::shared_ptr<Allocation>& allocation) {
  allocation->Unmap();
  if (allocation->kind != Kind::kGraph) Retire(allocation);  // A graph's may come back.
}

bool OnDevice(const void* address) {
  const std::shared_ptr<Allocation> allocation = FindAllocation(address);
  return allocation && allocation->kind != Kind::kPinned;
}

void Copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, Stream& stream) {
  if (bytes == 0) return;
  Require(to != nullptr && from != nullptr, cudaErrorInvalidValue);
  // The four directions are numbered in this way.
  if (kind != cudaMemcpyDefault && kind != 2 * OnDevice(from) + OnDevice(to)) {
    Die("cudaMemcpy's direction does not match its pointers");
  }
  const bool from_pageable = !FindAllocation(from);
  const bool to_pageable = !FindAllocation(to);
  if (!from_pageable) CheckIssuedAccess("cudaMemcpy", from, bytes, stream.device);
  if (!to_pageable) CheckIssuedAccess("cudaMemcpy", to, bytes, stream.device);
  const auto* first = static_cast<const std::byte*>(from);
  if (to != from && to < first + bytes && from < static_cast<std::byte*>(to) + bytes) {
    Die("cudaMemcpy's source and destination overlap");
  }
  // Pageable memory is staged once the stream is idle. The rest of the copy is still to come.
  std::vector<std::byte> staged;
  if (from_pageable && !stream.capture) {
    AwaitStream(stream);
    staged.assign(first, first + bytes);
  }
  Enqueue(stream, {.run = [=, staged = std::move(staged)] {
            const void* source = staged.empty() ? from : staged.data();
            CheckRunningAccess("cudaMemcpy", source, bytes);
            CheckRunningAccess("cudaMemcpy", to, bytes);
            const DeviceAccess access;
            std::memmove(to, source, bytes);
          }});
  if (to_pageable && !stream.capture) AwaitStream(stream);
}

void Fill(void* to, int value, size_t bytes, Stream& stream) {
  if (bytes == 0) return;
  CheckIssuedAccess("cudaMemset", to, bytes, stream.device);
  Enqueue(stream, {.run = [=] {
            CheckRunningAccess("cudaMemset", to, bytes);
            const DeviceAccess access;
            FillSparsely(to, value, bytes);
          }});
}

}  // namespace

void* AllocateNow(Kind kind, size_t bytes) {
  RefuseUnsafeCallDuringCapture();
  if (bytes == 0) return nullptr;
  const std::shared_ptr<Allocation> allocation = Allocate(kind, UseCurrentDevice(), bytes);
  SetOwned(*allocation, true);
  allocation->Map();
  return allocation->data.data();
}

void FreeNow(const void* address, Kind kind) {
  RefuseUnsafeCallDuringCapture();
  if (address == nullptr) return;
  const std::shared_ptr<Allocation> allocation = FindToFree(address, kind);
  Disown(*allocation);
  if (allocation->kind == kind) AwaitDevice(allocation->device);
  Release(allocation);
}

extern "C" {

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return CudaCall(__func__, [&] { *address = AllocateNow(Kind::kDevice, bytes); });
}

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  return CudaCall(__func__, [&] { *address = AllocateNow(Kind::kPinned, bytes); });
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return CudaCall(__func__, [&] { *address = AllocateNow(Kind::kPinned, bytes); });
}

cudaError_t cudaHostGetDevicePointer(void** device_address, void* address, unsigned /*flags*/) {
  return CudaCall(__func__, [&] {
    Require(!OnDevice(address), cudaErrorInvalidValue);
    *device_address = address;
  });
}

cudaError_t cudaFree(void* address) {
  return CudaCall(__func__, [&] { FreeNow(address, Kind::kDevice); });
}

cudaError_t cudaFreeHost(void* address) {
  return CudaCall(__func__, [&] { FreeNow(address, Kind::kPinned); });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return CudaCall(__func__, [&] {
    RefuseUnsafeCallDuringCapture();
    Require(properties->allocType == cudaMemAllocationTypePinned &&
                properties->location.type == cudaMemLocationTypeDevice,
            cudaErrorInvalidValue);
    if (properties->location.id != UseCurrentDevice()) Die("a pool is made for another GPU");
    *pool = Pools().Add(std::make_shared<Pool>(Pool{properties->location.id}));
  });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return CudaCall(__func__, [&] { Pools().Remove(pool); });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr /*attribute*/,
                                    void* value) {
  return CudaCall(__func__,
                  [&] { Require(Pools().Get(pool) && value != nullptr, cudaErrorInvalidValue); });
}

cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t handle) {
  return CudaCall(__func__, [&] {
    const StreamPtr stream = FindStream(handle);
    *address = AllocateInOrder(bytes, stream->device, *stream);
  });
}

cudaError_t cudaMallocFromPoolAsync(void** address, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  return CudaCall(__func__, [&] {
    *address = AllocateInOrder(bytes, Pools().Get(pool)->device, *FindStream(stream));
  });
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t handle) {
  return CudaCall(__func__, [&] {
    const StreamPtr stream = FindStream(handle);
    if (!stream->capture) RefuseUnsafeCallDuringCapture();
    if (address == nullptr) return;
    const std::shared_ptr<Allocation> allocation = FindToFree(address, Kind::kDevice);
    // A capture frees only a graph's memory. Outside of one, that exists once the graph is
    // launched.
    const bool of_graph = allocation->kind == Kind::kGraph;
    Require(stream->capture ? of_graph : !of_graph || allocation->owned, cudaErrorInvalidValue);
    Enqueue(*stream, {.on_submit = [allocation](const OpPtr&) { Disown(*allocation); },
                      .run = [allocation] { Release(allocation); }});
  });
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  return CudaCall(__func__, [&] {
    *total = TheSettings().memory_bytes;
    *available = *total - The<Usage>().bytes;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return CudaCall(__func__, [&] {
    *attributes = {};
    attributes->device = cudaInvalidDeviceId;
    const std::shared_ptr<Allocation> allocation = FindAllocation(address);
    if (!allocation || (!allocation->owned && allocation->kind != Kind::kGraph)) return;
    attributes->type = OnDevice(address) ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
    attributes->device = allocation->device;
    attributes->devicePointer = const_cast<void*>(address);
    if (!OnDevice(address)) attributes->hostPointer = attributes->devicePointer;
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return CudaCall(__func__, [&] {
    const StreamPtr stream = FindStream(nullptr);
    Copy(to, from, bytes, kind, *stream);
    // Even this call may return before device memory is written, unless the source is pinned.
    if (!OnDevice(to) || (FindAllocation(from) && !OnDevice(from))) AwaitStream(*stream);
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return CudaCall(__func__, [&] { Copy(to, from, bytes, kind, *FindStream(stream)); });
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return CudaCall(__func__, [&] {
    Fill(to, value, bytes, *FindStream(nullptr));
    if (!OnDevice(to)) AwaitStream(*FindStream(nullptr));
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return CudaCall(__func__, [&] { Fill(to, value, bytes, *FindStream(stream)); });
}

}  // extern "C"
}  // namespace simulated_gpu
