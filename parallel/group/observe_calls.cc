#include "parallel/group/observe_calls.h"

#include <fmt/core.h>

#include "parallel/group/group_state.h"
#include "runtime/observe/recording.h"
#include "runtime/observe/tracer.h"

namespace rankwise::internal {
namespace {

// Groups with no member in common may have the same name.
std::string KeyOf(const GroupState& group) {
  return fmt::format("{}:{}", group.members().ToWorldRank(0), group.members().name());
}

bool MeetAll(std::span<const CallData> calls) { return !IsTransfer(calls.back().signature.kind); }

class CollectiveLauncher : public Recording::Launcher {
 public:
  explicit CollectiveLauncher(const GroupState& first)
      : gpu_(first.gpu()), first_key_(KeyOf(first)) {}

  void Add(const GroupState& group, std::span<const CallData> calls) {
    for (LaneCalls& part : group.gpu_lane()->Divide(calls)) {
      for (CallData& call : part.calls) {
        call.input_owner = call.output_owner = nullptr;
        call.signature.replayed = 1;
      }
      captured_.push_back(std::move(part));
    }
  }

  void Launch(Stream stream, const std::function<void()>& launch) override {
    // The calls within a graph have no times of their own, so it counts as the first of them.
    std::optional<trace::Span> span;
    if (const LaneCalls& first = captured_.front(); Observed() && trace::IsTaking()) {
      span.emplace(trace::Event{trace::Level::kTask, "collective", "Replay",
                                fmt::format(R"("calls":{})", captured_.size()),
                                trace::kGpuTally + std::string(trace::kReplayTally) + first_key_,
                                MeetAll(first.calls)},
                   stream);
    }
    RefuseForkedChild();
    gpu_->Replay(captured_, stream, launch);
  }

 private:
  std::shared_ptr<GpuBackend> gpu_;
  std::string first_key_;
  std::vector<LaneCalls> captured_;
};

}  // namespace

std::unique_ptr<Observation> NewObservation(const GroupState& group,
                                            std::span<const CallData> calls, Stream stream) {
  std::vector<ObservedCall> observed;
  observed.reserve(calls.size());
  for (const CallData& call : calls) {
    observed.push_back({.name = std::string(Name(call.signature.kind)),
                        .group = group.members().name(),
                        .detail = Describe(call.signature),
                        .site = DescribeSite(CallRecord(call.signature, call.site)),
                        .input = call.input,
                        .output = call.output});
  }
  return std::make_unique<Observation>(std::move(observed), calls.front().signature.location,
                                       stream, KeyOf(group), MeetAll(calls));
}

void NoteCapturedCalls(const GroupState& group, std::span<const CallData> calls) {
  Recording* const recording = Recording::Capturing();
  if (recording == nullptr) return;
  if (!recording->launcher()) recording->launcher() = std::make_unique<CollectiveLauncher>(group);
  static_cast<CollectiveLauncher&>(*recording->launcher()).Add(group, calls);
}

}  // namespace rankwise::internal
