// The part of NVML from which NCCL learns the topology: cards on PCIe, with no NVLink between them.
// The toolkit need not include nvml.h, so the few types are declared here.

#include <fmt/format.h>

#include <cstdlib>
#include <cstring>

#include "tests/simulated_gpu/properties.h"
#include "tests/simulated_gpu/settings.h"

namespace simulated_gpu {
namespace {

constexpr int kNvmlSuccess = 0;
constexpr int kNvmlNotSupported = 3;
constexpr int kNvmlNotFound = 6;

using NvmlCard = uintptr_t;  // The slot, counted from 1. NVML ignores CUDA_VISIBLE_DEVICES.

struct PciInfo {
  char short_id[16];
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned product;
  unsigned subsystem;
  char id[32];
};

struct FabricInfo {
  unsigned version;
  unsigned char cluster[16];
  int status;
  unsigned clique;
  unsigned char state;
};

template <class T>
int Answer(T* place, std::type_identity_t<T> value) {
  *place = value;
  return kNvmlSuccess;
}

}  // namespace

extern "C" {

int nvmlInit() { return kNvmlSuccess; }
int nvmlInit_v2() { return kNvmlSuccess; }
int nvmlShutdown() { return kNvmlSuccess; }
const char* nvmlErrorString(int error) {
  return error == kNvmlNotFound ? "not found" : "not simulated";
}

int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return Answer(version, TheSettings().driver_version);
}

int nvmlDeviceGetCount_v2(int* count) { return Answer(count, TheSettings().installed_gpus); }

int nvmlDeviceGetHandleByIndex(int slot, NvmlCard* card) {
  return slot < TheSettings().installed_gpus ? Answer(card, slot + 1) : kNvmlNotFound;
}

int nvmlDeviceGetHandleByPciBusId(const char* id, NvmlCard* card) {
  const char* colon = std::strchr(id, ':');
  if (colon == nullptr) return kNvmlNotFound;
  return nvmlDeviceGetHandleByIndex(static_cast<int>(std::strtol(colon + 1, nullptr, 16)), card);
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* id, NvmlCard* card) {
  return nvmlDeviceGetHandleByPciBusId(id, card);
}

int nvmlDeviceGetIndex(NvmlCard card, unsigned* slot) { return Answer(slot, card - 1); }

int nvmlDeviceGetCudaComputeCapability(NvmlCard /*card*/, int* major, int* minor) {
  *major = Attribute(cudaDevAttrComputeCapabilityMajor).value_or(0);
  return Answer(minor, Attribute(cudaDevAttrComputeCapabilityMinor).value_or(0));
}

int nvmlDeviceGetPciInfo_v3(NvmlCard card, PciInfo* info) {
  constexpr unsigned kNvidia = 0x10de;
  *info = {{}, kPciDomain, static_cast<unsigned>(card - 1), 0, kNvidia, 0, {}};
  fmt::format_to(info->id, "{:08x}:{:02x}:00.0", info->domain, info->bus);
  return kNvmlSuccess;
}

int nvmlDeviceGetCurrPcieLinkGeneration(NvmlCard /*card*/, int* number) {
  return Answer(number, 4);
}
int nvmlDeviceGetCurrPcieLinkWidth(NvmlCard /*card*/, int* lanes) { return Answer(lanes, 16); }

int nvmlDeviceGetP2PStatus(NvmlCard /*card*/, NvmlCard /*peer*/, int /*capability*/, int* status) {
  constexpr int kPossible = 0;
  return Answer(status, kPossible);
}

int nvmlDeviceGetGpuFabricInfoV(NvmlCard /*card*/, FabricInfo* info) {
  constexpr unsigned char kCompleted = 3;
  if (!TheSettings().fabric) return kNvmlNotSupported;
  return Answer(info, {info->version, {1}, kNvmlSuccess, 0, kCompleted});
}

// NCCL and PyTorch need these to exist, and cope with a card that cannot answer them.
int nvmlDeviceGetComputeRunningProcesses() { return kNvmlNotSupported; }
int nvmlDeviceGetFieldValues() { return kNvmlNotSupported; }
int nvmlDeviceGetNvLinkCapability() { return kNvmlNotSupported; }
int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNvmlNotSupported; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNvmlNotSupported; }
int nvmlDeviceGetNvLinkRemotePciInfo() { return kNvmlNotSupported; }
int nvmlDeviceGetNvLinkState() { return kNvmlNotSupported; }
int nvmlDeviceGetPlatformInfo() { return kNvmlNotSupported; }

}  // extern "C"
}  // namespace simulated_gpu
