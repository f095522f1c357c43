#include "parallel/health/call_error.h"

#include "context/log.h"
#include "parallel/health/health.h"
#include "runtime/running_time.h"

namespace rankwise::internal {
namespace {

// A neighbour's gate may have closed because the group has failed there. It then answers a probe
// with that failure. This one needs nothing of it, so otherwise it goes no further.
void AskNeighboursForCause(const GroupStatus& group) {
  Health& health = group.health();
  Probe probe;
  probe.origin = probe.asker = health.rank();
  probe.origin_group = probe.group = group.id();
  for (const auto& [rank, ledger] : health.neighbours()) {
    if (group.members().IsInThisGroup(rank)) health.notifier().Send(rank, probe);
  }
}

}  // namespace

CallError::CallError(GroupStatus& group, const Signature& call, const std::exception& error)
    : group_(group),
      failure_(LocalFailure(group.health(), group.members().name(), error)),
      deadline_(RunningTime() + Seconds(0.5)) {
  if (group.failed()) return;
  if (dynamic_cast<const MismatchError*>(&error) == nullptr) {
    AskNeighboursForCause(group);
    return;
  }
  // Every rank that is involved sees a mismatch for itself. A call on the GPU has returned long
  // since, so one of them prints the report right away.
  const bool on_gpu = call.location == Location::kGpu;
  const bool speaks = IsTransfer(call.kind) ? call.kind == CallKind::kRecv : group.rank() == 0;
  if (on_gpu && speaks) Log(error.what());
  group.health().Fail(group,
                      {Failure::Type::kMismatch, error.what(), /*printed=*/on_gpu || !speaks});
}

bool CallError::FailGroup() const {
  if (!group_.failed() && RunningTime() > deadline_) {
    group_.health().Fail(group_, failure_, group_.members().ranks());
  }
  return group_.failed();
}

}  // namespace rankwise::internal
