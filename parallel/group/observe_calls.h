#pragma once

#include <memory>
#include <span>

#include "rankwise/parallel/call.h"
#include "runtime/observe/observation.h"

// Shows collectives to the dump, the timeline and the recording of steps.
namespace rankwise::internal {

class GroupState;

std::unique_ptr<Observation> NewObservation(const GroupState& group,
                                            std::span<const CallData> calls, Stream stream);

// For prepared calls. Null if nothing observes them.
inline std::unique_ptr<Observation> Observe(const GroupState& group,
                                            std::span<const CallData> calls, Stream stream) {
  if (!Observed()) [[likely]]
    return nullptr;
  return NewObservation(group, calls, stream);
}

// If the capture is a Step's, has each of its replays check and watch these calls anew.
void NoteCapturedCalls(const GroupState& group, std::span<const CallData> calls);

}  // namespace rankwise::internal
