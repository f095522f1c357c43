#include "parallel/health/call_error.h"

#include "context/log.h"
#include "parallel/health/waiter.h"

namespace rankwise::internal {

Failure BestCause(const GroupStatus& group, const std::exception& error) {
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(500);
  AwaitEarlierCalls(group.health(), &group,
                    [&] { return group.failed() || Clock::now() > deadline; });
  return group.failed() ? group.failure()
                        : LocalFailure(group.health(), group.members().name(), error);
}

void FailByCall(GroupStatus& group, const Signature& call, const std::exception& error) {
  if (group.failed()) return;
  if (dynamic_cast<const MismatchError*>(&error) == nullptr) {
    return group.health().Fail(group, BestCause(group, error));
  }
  // A call on the GPU has returned long since, so one rank prints this right away.
  const bool on_gpu = call.location == Location::kGpu;
  const bool speaks = IsTransfer(call.kind) ? call.kind == CallKind::kRecv : group.rank() == 0;
  if (on_gpu && speaks) Log(error.what());
  group.health().Fail(group,
                      {Failure::Type::kMismatch, error.what(), /*printed=*/on_gpu || !speaks});
}

}  // namespace rankwise::internal
