#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <span>

#include "context/visible_gpus.h"

namespace rankwise::internal {
namespace {

std::string UuidText(const cudaUUID_t& uuid) {
  const auto part = [&](int first, size_t count) {
    return fmt::join(std::span(reinterpret_cast<const uint8_t*>(uuid.bytes) + first, count), "");
  };
  return fmt::format("GPU-{:02x}-{:02x}-{:02x}-{:02x}-{:02x}", part(0, 4), part(4, 2), part(6, 2),
                     part(8, 2), part(10, 6));
}

GpuSurvey NoGpus(cudaError_t error) {
  cudaGetLastError();  // Leave nothing for the program's own error checks to trip over.
  // An absent driver and one that is too old give the same error; only the version tells.
  int driver_version = 0;
  cudaDriverGetVersion(&driver_version);
  if (error == cudaErrorNoDevice) return {.gpus = {}, .why_none = "no GPU is visible"};
  if (error == cudaErrorStubLibrary ||
      (error == cudaErrorInsufficientDriver && driver_version == 0)) {
    return {.gpus = {}, .why_none = "no NVIDIA driver is installed"};
  }
  return {.gpus = {},
          .why_none = fmt::format("the NVIDIA driver does not work: {} ({})",
                                  cudaGetErrorString(error), cudaGetErrorName(error)),
          .driver_broken = true};
}

GpuSurvey Survey() {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count)) return NoGpus(error);
  if (count == 0) return NoGpus(cudaErrorNoDevice);
  GpuSurvey survey;
  for (int id = 0; id < count; ++id) {
    cudaDeviceProp properties{};
    int mode = cudaComputeModeDefault;
    cudaError_t error = cudaGetDeviceProperties(&properties, id);
    if (error == cudaSuccess) error = cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, id);
    if (error != cudaSuccess) return NoGpus(error);
    survey.gpus.push_back({.name = properties.name,
                           .uuid = UuidText(properties.uuid),
                           .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
                           .exclusive = mode == cudaComputeModeExclusiveProcess});
  }
  return survey;
}

}  // namespace

const GpuSurvey& VisibleGpus() {
  static const GpuSurvey& survey = *new GpuSurvey(Survey());
  return survey;
}

}  // namespace rankwise::internal
