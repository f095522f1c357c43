#include "tests/simulated_gpu/devices.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/simulated_gpu/settings.h"

namespace simulated_gpu {
namespace {

thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;
std::atomic<bool> unloading = false;

// The children of one launcher compete for a name that the kernel releases with its process.
void ClaimExclusively(const Gpu& gpu) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  fmt::format_to(address.sun_path + 1, "simulated-gpu-{}-{}", getppid(), gpu.slot);
  const int claim = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (bind(claim, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) return;
  close(claim);
  throw cudaErrorDevicesUnavailable;
}

void Touch(int device) {
  std::set<int>& touched = The<Usage>().touched_devices;
  if (touched.contains(device)) return;
  const Gpu& gpu = FindGpu(device);
  if (!touched.empty() && !TheSettings().allow_several) {
    Die("this process touches GPU {} after GPU {}; does a thread lack cudaSetDevice?", device,
        *touched.begin());
  }
  if (TheSettings().exclusive) ClaimExclusively(gpu);
  touched.insert(device);
}

struct ErrorText {
  cudaError_t code;
  const char* name;
  const char* text;
};

ErrorText Describe(cudaError_t code) {
#define ROW(code, text) {code, #code, text}
  constexpr ErrorText kTexts[] = {
      ROW(cudaSuccess, "no error"),
      ROW(cudaErrorInvalidValue, "invalid argument"),
      ROW(cudaErrorMemoryAllocation, "out of memory"),
      ROW(cudaErrorCudartUnloading, "the runtime is unloading"),
      ROW(cudaErrorInvalidConfiguration, "invalid launch configuration"),
      ROW(cudaErrorStubLibrary, "the driver is a stub"),
      ROW(cudaErrorInsufficientDriver, "the driver is older than the runtime"),
      ROW(cudaErrorDevicesUnavailable, "the device is busy"),
      ROW(cudaErrorNoDevice, "no device"),
      ROW(cudaErrorInvalidDevice, "invalid device ordinal"),
      ROW(cudaErrorNoKernelImageForDevice, "no kernel image suits the device"),
      ROW(cudaErrorInvalidResourceHandle, "invalid handle"),
      ROW(cudaErrorIllegalState, "illegal state"),
      ROW(cudaErrorNotReady, "not ready"),
      ROW(cudaErrorIllegalAddress, "illegal memory access"),
      ROW(cudaErrorLaunchFailure, "launch failure"),
      ROW(cudaErrorSystemDriverMismatch, "the driver's parts do not match"),
      ROW(cudaErrorStreamCaptureUnsupported, "not permitted during a capture"),
      ROW(cudaErrorStreamCaptureInvalidated, "an earlier error ruined the capture"),
      ROW(cudaErrorStreamCaptureMerge, "two captures would merge"),
      ROW(cudaErrorStreamCaptureUnmatched, "the capture began on another stream"),
      ROW(cudaErrorStreamCaptureUnjoined, "the capture has unjoined work"),
      ROW(cudaErrorStreamCaptureIsolation, "a dependency would cross the capture's edge"),
      ROW(cudaErrorStreamCaptureImplicit, "the legacy stream would depend on a capture"),
      ROW(cudaErrorCapturedEvent, "the event was last recorded in a capture"),
      ROW(cudaErrorStreamCaptureWrongThread, "the capture began on another thread"),
      ROW(cudaErrorUnknown, "unknown error")};
#undef ROW
  return *std::find_if(kTexts, std::end(kTexts) - 1, [&](auto& row) { return row.code == code; });
}

}  // namespace

cudaError_t CudaCall(std::string_view name, const std::function<void()>& body, Needs needs) {
  if (InCallback()) Die("{} is called from a host function or a user object's destructor", name);
  [[maybe_unused]] static const int registered = std::atexit([] { unloading = true; });
  const std::lock_guard lock(TheLock());
  try {
    Require(!unloading, cudaErrorCudartUnloading);
    const int failure = InjectedFailure(name, cudaErrorUnknown);
    if (failure == kAsyncFailure) Die("{} cannot fail asynchronously", name);
    Require(failure == 0, static_cast<cudaError_t>(failure));
    const cudaError_t driver_error = TheSettings().driver_error;
    Require(needs == Needs::kNothing || driver_error == cudaSuccess, driver_error);
    if (needs == Needs::kContext) UseCurrentDevice();
    body();
    return cudaSuccess;
  } catch (const cudaError_t& error) {
    return last_error = error;
  }
}

const Gpu& FindGpu(int device) {
  const std::vector<Gpu>& gpus = TheSettings().gpus;
  Require(device >= 0 && device < std::ssize(gpus), cudaErrorInvalidDevice);
  return gpus[device];
}

int UseCurrentDevice() {
  Touch(current_device);
  return current_device;
}

// With C linkage, these are the very functions that NVIDIA's headers declare.
extern "C" {

const char* cudaGetErrorName(cudaError_t error) { return Describe(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return Describe(error).text; }

cudaError_t cudaPeekAtLastError() {
  const cudaError_t driver_error = TheSettings().driver_error;
  return driver_error != cudaSuccess ? driver_error : last_error;
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

cudaError_t cudaDriverGetVersion(int* version) {
  return CudaCall(__func__, [&] { *version = TheSettings().driver_version; }, Needs::kNothing);
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return CudaCall(__func__, [&] { *version = CUDART_VERSION; }, Needs::kNothing);
}

cudaError_t cudaGetDeviceCount(int* count) {
  return CudaCall(__func__, [&] { *count = std::ssize(TheSettings().gpus); }, Needs::kDriver);
}

cudaError_t cudaGetDevice(int* device) {
  return CudaCall(__func__, [&] { *device = current_device; }, Needs::kDriver);
}

cudaError_t cudaSetDevice(int device) {
  const auto body = [&] {
    Touch(device);
    current_device = device;
  };
  return CudaCall(__func__, body, Needs::kDriver);
}

}  // extern "C"
}  // namespace simulated_gpu
