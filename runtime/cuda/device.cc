#include "runtime/cuda/device.h"

#include <atomic>
#include <vector>

#include "context/context_internal.h"
#include "context/launcher.h"
#include "context/log.h"
#include "context/mutex.h"
#include "runtime/target.h"

namespace rankwise::internal::gpu {
namespace {

std::atomic<int> bound_device = -1;

std::vector<const void*>& Kernels() {
  static auto& kernels = *new std::vector<const void*>;
  return kernels;
}

void BindForTheFirstTime() {
  static Mutex binding_mutex;
  const Lock lock(binding_mutex);
  if (bound_device >= 0) return;
  // A Job has set device_id by now. Before there is one, the launcher knows this rank's place.
  const std::optional<Launcher> launcher = FindLauncher();
  const int device = ChooseGpu(launcher ? launcher->local_rank.value_or(0) : 0);
  Check(cudaSetDevice(device), fmt::format("selecting GPU {}", device));
  for (const void* kernel : Kernels()) {
    cudaFuncAttributes attributes{};
    Check(cudaFuncGetAttributes(&attributes, kernel), "loading Rankwise's kernels");
  }
  SetContext({.device_id = device});
  [[maybe_unused]] static const auto* const pin =
      new OptionPin("device_id", "this process already uses that GPU");
  bound_device = device;
}

}  // namespace

void ThrowCudaError(cudaError_t error, std::string_view action) {
  cudaGetLastError();  // Reported here, so the program's next check must not find it.
  Throw<RuntimeError>("{} failed: {} ({})", action, cudaGetErrorString(error),
                      cudaGetErrorName(error));
}

void Bind() {
  if (bound_device < 0) BindForTheFirstTime();
  // The earlier device is not restored: on a new thread that would touch GPU 0.
  Check(cudaSetDevice(bound_device), "cudaSetDevice");
}

int BoundDevice() { return bound_device; }

void BindHelperThread() {
  Bind();
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  Check(cudaThreadExchangeStreamCaptureMode(&mode), "cudaThreadExchangeStreamCaptureMode");
}

bool PreloadKernel(const void* kernel) {
  Kernels().push_back(kernel);
  return true;
}

uint64_t CaptureId(Stream stream) {
  if (stream == Stream()) return 0;  // The default stream cannot be captured.
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  Check(cudaStreamGetCaptureInfo(stream.handle(), &status, &id), "cudaStreamGetCaptureInfo");
  return status == cudaStreamCaptureStatusNone ? 0 : id + 1;
}

void RequireOnDevice(const ConstTensorView& view) {
  if (view.location() == Location::kCpu || view.storage() != nullptr || view.size() == 0) return;
  cudaPointerAttributes attributes{};
  Check(cudaPointerGetAttributes(&attributes, view.data()), "cudaPointerGetAttributes");
  if (attributes.type == cudaMemoryTypeDevice && attributes.device != bound_device) {
    Throw<ValueError>("the view at {} is on GPU {}, but this process uses GPU {}", view.data(),
                      attributes.device, bound_device.load());
  }
  if (attributes.type != cudaMemoryTypeUnregistered) return;
  int reaches_host = 0;
  Check(cudaDeviceGetAttribute(&reaches_host, cudaDevAttrPageableMemoryAccess, bound_device),
        "cudaDeviceGetAttribute");
  if (reaches_host == 0) {
    Throw<ValueError>("the view at {} is said to be on the GPU, but is host memory or freed",
                      view.data());
  }
}

Event::Event() {
  Check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "cudaEventCreate");
}

// Destructors ignore errors: late in the process's exit, every CUDA call fails.
Event::~Event() {
  if (cudaSetDevice(bound_device) == cudaSuccess) cudaEventDestroy(event_);
}

void Event::Record(Stream stream) {
  Check(cudaEventRecord(event_, stream.handle()), "cudaEventRecord");
}

void Event::Precede(Stream stream) const {
  Check(cudaStreamWaitEvent(stream.handle(), event_, 0), "cudaStreamWaitEvent");
}

bool Event::Finished() const {
  const cudaError_t status = cudaEventQuery(event_);
  if (status != cudaErrorNotReady) Check(status, "work on the GPU");
  return status == cudaSuccess;
}

OwnedStream::OwnedStream(bool high_priority) {
  int lowest = 0;
  int highest = 0;
  Check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cudaDeviceGetStreamPriorityRange");
  Check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking,
                                     high_priority ? highest : lowest),
        "cudaStreamCreate");
}

OwnedStream::~OwnedStream() {
  if (cudaSetDevice(bound_device) == cudaSuccess) cudaStreamDestroy(stream_);
}

}  // namespace rankwise::internal::gpu
