#include "benchmarks/collectives/overheads.h"
#include "parallel/call/prepare_calls.h"
#include "parallel/gpu/call_tracker.h"
#include "parallel/group/group_state.h"

double GpuCheckMicroseconds(const rankwise::Communicator& world) {
  namespace internal = rankwise::internal;
  const auto tensor = rankwise::Tensor::Empty({2}, rankwise::DType::kFloat32);
  internal::CallTracker tracker(world.state().status().health(), /*check_in_background=*/true);
  const auto checks = std::static_pointer_cast<internal::CallLane>(world.state().cpu_lane());
  const auto check = [&] {
    internal::CallData call = {.input = tensor,
                               .output = tensor,
                               .signature = {.kind = internal::CallKind::kAllReduce},
                               .site = rankwise::CallSite::Here(),
                               .stream = {}};
    internal::PrepareCalls({&call, 1}, {world.name(), world.rank(), world.size()});
    if (!tracker.HasRoom()) tracker.AwaitRoom([] {});
    tracker.Begin(checks, {&call, 1}, /*captured=*/true);
    tracker.End({});
  };
  const double time = Race(world, 500, {check}).front();
  tracker.Stop();
  return time;
}
