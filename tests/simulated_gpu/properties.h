#pragma once

#include <cuda_runtime_api.h>

#include <optional>

// What each simulated card says about itself.
namespace simulated_gpu {

// A card's bus is its slot. Few machines have this domain, so NCCL finds nothing about it in /sys.
inline constexpr int kPciDomain = 0xfe;

// Empty for an attribute that is not simulated.
std::optional<int> Attribute(cudaDeviceAttr attribute);

}  // namespace simulated_gpu
