#include "tests/simulated_gpu/properties.h"

#include <fmt/format.h>

#include <cstring>

#include "tests/simulated_gpu/devices.h"

namespace simulated_gpu {
namespace {

// The limits are those of compute capability 8.0.
cudaDeviceProp CommonProperties() {
  cudaDeviceProp card = {};
  fmt::format_to(card.name, "Simulated GPU");
  card.pciDomainID = kPciDomain;
  card.totalGlobalMem = TheSettings().memory_bytes;
  card.major = TheSettings().major;
  card.multiProcessorCount = 108;
  card.warpSize = 32;
  card.maxThreadsPerBlock = 1024;
  card.maxThreadsPerMultiProcessor = 2048;
  card.maxBlocksPerMultiProcessor = 32;
  card.regsPerBlock = card.regsPerMultiprocessor = 64 << 10;
  card.sharedMemPerBlock = 48 << 10;
  card.sharedMemPerBlockOptin = 163 << 10;
  card.sharedMemPerMultiprocessor = 164 << 10;
  std::ranges::copy(std::array{1024, 1024, 64}, card.maxThreadsDim);
  std::ranges::copy(std::array{INT32_MAX, 65535, 65535}, card.maxGridSize);
  return card;
}

}  // namespace

std::optional<int> Attribute(cudaDeviceAttr attribute) {
  static const cudaDeviceProp card = CommonProperties();
  switch (attribute) {
    case cudaDevAttrComputeMode:
      return TheSettings().exclusive ? cudaComputeModeExclusiveProcess : cudaComputeModeDefault;
    case cudaDevAttrComputeCapabilityMajor:
      return card.major;
    case cudaDevAttrComputeCapabilityMinor:
      return card.minor;
    case cudaDevAttrMultiProcessorCount:
      return card.multiProcessorCount;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return card.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return card.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return card.sharedMemPerBlockOptin;
    case cudaDevAttrMaxGridDimX:
      return card.maxGridSize[0];
    case cudaDevAttrMemoryPoolsSupported:
    case cudaDevAttrUnifiedAddressing:
    case cudaDevAttrCanMapHostMemory:
      return 1;
    case cudaDevAttrPageableMemoryAccess:
    case cudaDevAttrGPUDirectRDMASupported:
      return 0;
    default:
      return std::nullopt;
  }
}

extern "C" {

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const auto body = [&] {
    const Gpu& gpu = FindGpu(device);
    *properties = CommonProperties();
    std::memcpy(&properties->uuid, gpu.uuid.data(), gpu.uuid.size());
    properties->pciBusID = gpu.slot;
  };
  return CudaCall(__func__, body, Needs::kDriver);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const auto body = [&] {
    FindGpu(device);
    const std::optional<int> known = Attribute(attribute);
    if (!known) Die("device attribute {} is not simulated", static_cast<int>(attribute));
    *value = *known;
  };
  return CudaCall(__func__, body, Needs::kDriver);
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int capacity, int device) {
  const auto body = [&] {
    const int bus = FindGpu(device).slot;
    *fmt::format_to_n(text, capacity - 1, "{:04x}:{:02x}:00.0", kPciDomain, bus).out = '\0';
  };
  return CudaCall(__func__, body, Needs::kDriver);
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return CudaCall(__func__, [&] { *can = &FindGpu(device) != &FindGpu(peer); }, Needs::kDriver);
}

}  // extern "C"
}  // namespace simulated_gpu
