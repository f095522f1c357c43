#include "runtime/target.h"

#include "context/context_internal.h"
#include "context/log.h"
#include "context/visible_gpus.h"

namespace rankwise::internal {
namespace {

int RequireGpus() {
  const GpuSurvey& survey = VisibleGpus();
  if (survey.gpus.empty()) {
    Throw<RuntimeError>("a GPU was asked for, but {}", survey.why_none);
  }
  return static_cast<int>(survey.gpus.size());
}

Location Resolve(std::string_view target) {
  if (target == kCpuTarget) return Location::kCpu;
  if (target == kAscendTarget) {
    Throw<RuntimeError>("Rankwise cannot run on Ascend; set device_target to GPU or CPU");
  }
  if (target == kGpuTarget) RequireGpus();
  const GpuSurvey& survey = VisibleGpus();
  if (survey.driver_broken) {
    Throw<RuntimeError>("{}. Repair it, or set RANKWISE_DEVICE_TARGET=CPU", survey.why_none);
  }
  return survey.gpus.empty() ? Location::kCpu : Location::kGpu;
}

}  // namespace

Location TargetLocation() {
  thread_local uint64_t version = 0;
  thread_local Location location = Location::kCpu;
  if (const uint64_t current = ContextVersion(); version != current) {
    location = Resolve(GetContext().device_target);
    version = current;
  }
  return location;
}

int ChooseGpu(int local_rank) {
  const int count = RequireGpus();
  const std::optional<int> chosen = ChosenDeviceId();
  if (!chosen) return GetContext().single_card ? 0 : local_rank % count;
  if (*chosen >= count) {
    Throw<RuntimeError>("device_id is {}, but this process sees {} GPU{}", *chosen, count,
                        count == 1 ? "" : "s");
  }
  return *chosen;
}

}  // namespace rankwise::internal
