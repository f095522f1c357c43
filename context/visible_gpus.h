#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rankwise::internal {

struct Gpu {
  std::string name;
  std::string uuid;
  int64_t memory_bytes = 0;
  bool exclusive = false;  // Its compute mode admits one process only.
};

struct GpuSurvey {
  std::vector<Gpu> gpus;       // By device_id.
  std::string why_none;        // Set when there is no GPU.
  bool driver_broken = false;  // A driver is installed, but does not work.
};

// The GPUs that this process is shown. Asking creates no CUDA context on any of them.
const GpuSurvey& VisibleGpus();

}  // namespace rankwise::internal
