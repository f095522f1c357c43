#pragma once

#include <cuda.h>

#include <string>

#include "tests/simulated_gpu/devices.h"

// What the files of the simulated driver share.
namespace simulated_gpu {

// The driver's error codes have the same numbers as the runtime's.
inline CUresult DriverCall(std::string_view name, const std::function<void()>& body,
                           Needs needs = Needs::kDriver) {
  return static_cast<CUresult>(CudaCall(name, body, needs));
}

// The simulator's own function of that name, or null.
void* FindSimulatedCall(const std::string& name);

// Names the NCCL calls that were given `stream` since its last kernel. The text lives for good.
std::string_view TakeNcclLabel(cudaStream_t stream);

}  // namespace simulated_gpu
