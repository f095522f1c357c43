#include "context/visible_gpus.h"

namespace rankwise::internal {

const GpuSurvey& VisibleGpus() {
  static const GpuSurvey& survey = *new GpuSurvey{.gpus = {}, .why_none = RANKWISE_WHY_NO_GPU};
  return survey;
}

}  // namespace rankwise::internal
