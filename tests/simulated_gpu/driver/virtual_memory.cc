// The driver's memory calls, through which NCCL allocates its buffers and shares them with peers.
// A reserved range is usable at once. Only kernels would read a peer's memory, and they are inert,
// so imported memory is simply new memory.

#include <sys/mman.h>

#include <map>

#include "tests/simulated_gpu/driver/driver.h"
#include "tests/simulated_gpu/memory.h"

namespace simulated_gpu {
namespace {

using PhysicalHandle = CUmemGenericAllocationHandle;

constexpr size_t kGranularity = 2 << 20;

struct VirtualMemory {
  std::vector<CUmemAllocationProp> physical;  // A handle is an index, counted from 1.
  std::map<const Allocation*, PhysicalHandle> mappings;
};

PhysicalHandle AddPhysical(const CUmemAllocationProp& properties) {
  The<VirtualMemory>().physical.push_back(properties);
  return The<VirtualMemory>().physical.size();
}

const CUmemAllocationProp& PropertiesOf(PhysicalHandle handle) {
  Require(handle - 1 < The<VirtualMemory>().physical.size(), cudaErrorInvalidValue);
  return The<VirtualMemory>().physical[handle - 1];
}

std::shared_ptr<Allocation> FindRange(CUdeviceptr address) {
  std::shared_ptr<Allocation> allocation = FindAllocation(reinterpret_cast<void*>(address));
  Require(allocation && allocation->mapped, cudaErrorInvalidValue);
  return allocation;
}

}  // namespace

extern "C" {

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*flags*/) {
  *bytes = kGranularity;
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(PhysicalHandle* handle, size_t /*bytes*/,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  // A card in a fabric has no IMEX channel here. NCCL tries this kind first and may fall back.
  if ((properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC) != 0)
    return CUDA_ERROR_NOT_PERMITTED;
  return DriverCall(__func__, [&] { *handle = AddPhysical(*properties); });
}

CUresult cuMemRelease(PhysicalHandle handle) {
  return DriverCall(__func__, [&] { PropertiesOf(handle); });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                PhysicalHandle handle) {
  return DriverCall(__func__, [&] { *properties = PropertiesOf(handle); });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/,
                             CUdeviceptr /*wanted*/, unsigned long long /*flags*/) {
  return DriverCall(__func__, [&] {
    *address =
        reinterpret_cast<CUdeviceptr>(AllocateUnguarded(UseCurrentDevice(), bytes)->data.data());
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t /*bytes*/) {
  return DriverCall(__func__, [&] {
    const std::shared_ptr<Allocation> allocation = FindRange(address);
    The<VirtualMemory>().mappings.erase(allocation.get());
    allocation->owned = false;
    allocation->Unmap();
    Retire(allocation);
  });
}

CUresult cuMemMap(CUdeviceptr address, size_t /*bytes*/, size_t /*offset*/, PhysicalHandle handle,
                  unsigned long long /*flags*/) {
  return DriverCall(__func__, [&] {
    const std::shared_ptr<Allocation> allocation = FindRange(address);
    if (PropertiesOf(handle).location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
      allocation->kind = Allocation::Kind::kPinned;
    }
    The<VirtualMemory>().mappings[allocation.get()] = handle;
  });
}

// Like cudaFree, this waits for the device.
CUresult cuMemUnmap(CUdeviceptr address, size_t /*bytes*/) {
  return DriverCall(__func__, [&] { AwaitDevice(FindRange(address)->device); });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t /*bytes*/, const CUmemAccessDesc* /*access*/,
                        size_t /*count*/) {
  return DriverCall(__func__, [&] { FindRange(address); });
}

// NCCL calls this to learn whether memory came from cuMemCreate. That is no error of the runtime's.
CUresult cuMemRetainAllocationHandle(PhysicalHandle* handle, void* address) {
  const std::lock_guard lock(TheLock());
  const auto& mappings = The<VirtualMemory>().mappings;
  const auto mapping = mappings.find(FindAllocation(address).get());
  if (mapping == mappings.end()) return CUDA_ERROR_INVALID_VALUE;
  *handle = mapping->second;
  return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* bytes, CUdeviceptr address) {
  return DriverCall(__func__, [&] {
    const std::span<std::byte> data = FindRange(address)->data;
    if (start != nullptr) *start = reinterpret_cast<CUdeviceptr>(data.data());
    if (bytes != nullptr) *bytes = data.size();
  });
}

CUresult cuMemExportToShareableHandle(void* shareable, PhysicalHandle /*handle*/,
                                      CUmemAllocationHandleType type,
                                      unsigned long long /*flags*/) {
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_PERMITTED;
  const int descriptor = memfd_create("simulated-gpu-memory", MFD_CLOEXEC);
  *static_cast<int*>(shareable) = descriptor;
  return descriptor < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(PhysicalHandle* handle, void* /*shareable*/,
                                        CUmemAllocationHandleType type) {
  return DriverCall(__func__, [&] {
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = type;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    *handle = AddPhysical(properties);
  });
}

// NCCL registers host memory for its kernels alone, so the memory can stay as it is.
cudaError_t cudaHostRegister(void* /*address*/, size_t /*bytes*/, unsigned /*flags*/) {
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* /*address*/) { return cudaSuccess; }

}  // extern "C"
}  // namespace simulated_gpu
