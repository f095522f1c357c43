#include "rankwise/parallel/bindings.h"

#include "parallel/group/group_state.h"

namespace rankwise::bindings {

void FollowWriters(const Communicator& group, const ConstTensorView& memory, Stream stream) {
  group.state().RequireOpen();
  if (const std::shared_ptr<internal::GpuBackend>& gpu = group.state().gpu())
    gpu->FollowWriters(memory, stream);
}

bool OverlapsGpuCalls(const Communicator& group) {
  return group.state().gpu() && group.state().gpu()->overlaps_calls();
}

}  // namespace rankwise::bindings
