#include "context/visible_gpus.h"

namespace rankwise::internal {

const GpuSurvey& VisibleGpus() {
  static const GpuSurvey& survey =
      *new GpuSurvey{.gpus = {}, .why_none = "this Rankwise was built without CUDA"};
  return survey;
}

}  // namespace rankwise::internal
