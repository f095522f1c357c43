#include "benchmarks/collectives/overheads.h"
#include "parallel/call/prepare_calls.h"
#include "parallel/gpu/call_tracker.h"

double GpuCheckMicroseconds(const rankwise::Communicator& world) {
  namespace internal = rankwise::internal;
  const auto tensor = rankwise::Tensor::Empty({2}, rankwise::DType::kFloat32);
  internal::CallTracker tracker(world.state().watch().health(), true, [] {});
  const auto check = [&] {
    internal::CallData call = {.input = tensor,
                               .output = tensor,
                               .signature = {.kind = internal::CallKind::kAllReduce},
                               .site = rankwise::CallSite::Here(),
                               .stream = {}};
    internal::PrepareCalls({&call, 1}, {world.name(), world.rank(), world.size()});
    tracker.Begin(world.state(), {&call, 1}, /*captured=*/true);
    tracker.End({});
  };
  const double time = Race(world, 500, {check}).front();
  tracker.Stop();
  return time;
}
