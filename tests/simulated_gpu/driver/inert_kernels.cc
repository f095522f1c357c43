// Kernels that nvcc compiled cannot run here. Each takes its place in its stream and does nothing.

#include <unordered_map>

#include "tests/simulated_gpu/driver/driver.h"
#include "tests/simulated_gpu/streams.h"
#include "tests/simulated_gpu/trace.h"

namespace simulated_gpu {
namespace {

auto& KernelNames() { return The<std::unordered_map<const void*, const char*>>(); }

// With no delays it has nothing to run, and so it finishes without the engine's thread.
Work InertKernel(std::string_view label) {
  Work work{.label = label};
  if (TheSettings().max_delay_us > 0) work.run = [] {};
  return work;
}

// A program may skip its wait for a call that it sees has ended, which would hide that wait.
void OutlastTheTrace() {
  if (trace::IsOn()) throw StillWaiting();
}

cudaError_t LaunchInert(const void* kernel, cudaStream_t stream) {
  return CudaCall("cudaLaunchKernel", [&] {
    const char* name = trace::IsOn() ? KernelNames()[kernel] : nullptr;
    Enqueue(*FindStream(stream), InertKernel(name == nullptr ? "unnamed" : name));
  });
}

}  // namespace

extern "C" {

// The first three are what nvcc's generated code calls.
void __cudaRegisterFunction(void** /*module*/, const char* kernel, char* /*symbol*/,
                            const char* name) {
  const std::lock_guard lock(TheLock());
  KernelNames()[kernel] = name;
}

cudaError_t __cudaGetKernel(cudaKernel_t* handle, const void* kernel) {
  *handle = static_cast<cudaKernel_t>(const_cast<void*>(kernel));
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 /*grid*/, dim3 /*block*/,
                               void** /*arguments*/, size_t /*shared_bytes*/, cudaStream_t stream) {
  return LaunchInert(kernel, stream);
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 /*grid*/, dim3 /*block*/,
                             void** /*arguments*/, size_t /*shared_bytes*/, cudaStream_t stream) {
  return LaunchInert(kernel, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel,
                                void** /*arguments*/) {
  return LaunchInert(kernel, config->stream);
}

// NCCL launches with this call. The launch-completion event stands just before the kernel in its
// stream, so whoever waits for it waits for the kernel's inputs, and not for the kernel.
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction /*kernel*/, void** /*arguments*/,
                          void** /*extra*/) {
  return DriverCall(__func__, [&] {
    const StreamPtr stream = FindStream(config->hStream);
    const std::chrono::microseconds delay(TheSettings().nccl_delay_us);
    if (delay.count() > 0) Enqueue(*stream, {.delay = delay});
    for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
      if (attribute.id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT) {
        RecordEvent(attribute.value.launchCompletionEvent.event, *stream);
      }
    }
    Work kernel = InertKernel(TakeNcclLabel(config->hStream));
    if (trace::IsOn()) kernel.run = OutlastTheTrace;
    Enqueue(*stream, std::move(kernel));
  });
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* function, const void* kernel) {
  *function = static_cast<cudaFunction_t>(const_cast<void*>(kernel));
  return cudaSuccess;
}

// Stack sizes, shared memory and occupancy make no difference to an inert kernel.
cudaError_t cudaFuncSetAttribute(const void* /*kernel*/, cudaFuncAttribute /*attribute*/,
                                 int /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaDeviceSetLimit(cudaLimit /*limit*/, size_t /*value*/) { return cudaSuccess; }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* /*kernel*/,
                                                                   int /*threads*/,
                                                                   size_t /*shared_bytes*/,
                                                                   unsigned /*flags*/) {
  *blocks = 1;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace simulated_gpu
