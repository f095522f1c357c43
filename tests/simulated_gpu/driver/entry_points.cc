// How callers find the driver's functions, and those of them that concern devices and contexts.

#include <dlfcn.h>

#include <cstring>

#include "tests/simulated_gpu/driver/driver.h"
#include "tests/simulated_gpu/properties.h"

namespace simulated_gpu {
namespace {

CUresult NotSimulated() { return CUDA_ERROR_NOT_SUPPORTED; }

// Each device has its primary context and no other.
CUcontext ContextOf(int device) { return reinterpret_cast<CUcontext>(intptr_t{device} + 1); }
int DeviceOf(CUcontext context) {
  return static_cast<int>(reinterpret_cast<intptr_t>(context) - 1);
}

int DriverAttribute(CUdevice_attribute attribute) {
  if (attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED ||
      attribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) {
    return 1;
  }
  if (attribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED) return TheSettings().fabric;
  // The rest of what NCCL asks about are features that the card lacks, such as multicast.
  return Attribute(static_cast<cudaDeviceAttr>(attribute)).value_or(0);
}

}  // namespace

void* FindSimulatedCall(const std::string& name) {
  static void* const self = dlopen("libsimulated_driver.so", RTLD_LAZY | RTLD_NOLOAD);
  return dlsym(self, name.c_str());
}

extern "C" {

// Callers look up many functions that they never call, so every name is found.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* status) {
  *function = FindSimulatedCall(name);
  if (*function == nullptr) *function = FindSimulatedCall(std::string(name) + "_v2");
  if (*function == nullptr) *function = reinterpret_cast<void*>(NotSimulated);
  if (status != nullptr) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

CUresult cuInit(unsigned /*flags*/) {
  return DriverCall(__func__, [] {});
}

CUresult cuDriverGetVersion(int* version) {
  return static_cast<CUresult>(cudaDriverGetVersion(version));
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = cudaGetErrorName(static_cast<cudaError_t>(error));
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = cudaGetErrorString(static_cast<cudaError_t>(error));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) { return static_cast<CUresult>(cudaGetDeviceCount(count)); }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return DriverCall(__func__, [&] {
    FindGpu(ordinal);
    *device = ordinal;
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return DriverCall(__func__,
                    [&] { std::memcpy(uuid, FindGpu(device).uuid.data(), sizeof(*uuid)); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  return DriverCall(__func__, [&] { *value = DriverAttribute(attribute); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return DriverCall(__func__, [&] {
    *flags = 0;
    *active = The<Usage>().touched_devices.contains(device);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return DriverCall(__func__, [&] { *context = ContextOf(UseCurrentDevice()); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return context == nullptr ? CUDA_SUCCESS
                            : static_cast<CUresult>(cudaSetDevice(DeviceOf(context)));
}

CUresult cuCtxGetDevice(CUdevice* device) { return static_cast<CUresult>(cudaGetDevice(device)); }

}  // extern "C"
}  // namespace simulated_gpu
