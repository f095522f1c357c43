#include "runtime/observe/observation.h"

#include <fmt/core.h>

#include "context/log.h"
#include "rankwise/runtime/dump.h"
#include "runtime/observe/dumper.h"
#include "runtime/observe/recording.h"
#include "runtime/observe/tracer.h"

namespace rankwise {
namespace internal {
namespace {

constexpr const char* kInputEnding = ".input.npy";
constexpr const char* kOutputEnding = ".output.npy";

trace::Event EventOf(const std::vector<ObservedCall>& calls) {
  const ObservedCall& call = calls.front();
  if (call.group.empty()) {
    return {trace::Level::kTask, "op", call.name,
            "\"output\":" + trace::JsonString(DescribeTensor(call.output))};
  }
  int64_t bytes = 0;
  for (const ObservedCall& each : calls) bytes += std::max(each.input.bytes(), each.output.bytes());
  return {
      trace::Level::kTask, "collective", calls.size() == 1 ? call.name : "Batch",
      fmt::format(R"("group":{},"call":"{}","bytes":{},"site":{})", trace::JsonString(call.group),
                  call.detail, bytes, trace::JsonString(call.site))};
}

}  // namespace

std::string DescribeTensor(const ConstTensorView& view) {
  return std::string(Name(view.dtype())) + view.shape().ToString();
}

// In a captured step, the graph copies the call's tensors, and each replay dumps the copies.
struct Observation::Dumped {
  const ObservedCall* call;
  std::string stem = {};
  Tensor input_copy = {};
  Tensor output_copy = {};
};

Observation::Observation(std::vector<ObservedCall> calls, Location location, Stream stream,
                         std::string group_key, bool meets_all)
    : calls_(std::move(calls)),
      location_(location),
      group_key_(std::move(group_key)),
      meets_all_(meets_all),
      traced_(trace::IsTaking()) {
  dump::Flush();
  ThrowIfFailed();
  Recording* const recording = Recording::Current();
  for (const ObservedCall& call : calls_) {
    if (recording != nullptr) recording->Add(call, location, stream);
    if (!dump::Selects(call.name, call.group)) continue;
    if (location == Location::kCpu || gpu::CaptureOf(stream) == 0) {
      if (auto stem = dump::Reserve(call.name, call.group, call.input, call.output)) {
        dumped_.push_back({&call, std::move(*stem)});
      }
    } else if (recording != nullptr && recording->captures()) {
      const Dumped& copies = dumped_.emplace_back(
          Dumped{&call, "", recording->NewLike(call.input), recording->NewLike(call.output)});
      recording->AfterEachReplay([name = call.name, group = call.group, input = copies.input_copy,
                                  output = copies.output_copy](Stream replayed_on) {
        if (!dump::Selects(name, group)) return;
        if (const auto stem = dump::Reserve(name, group, input, output)) {
          dump::Save(*stem + kInputEnding, input, replayed_on);
          dump::Save(*stem + kOutputEnding, output, replayed_on);
        }
      });
    }
  }
}

Observation::~Observation() = default;

void Observation::ThrowIfFailed() { dump::ThrowIfFailed(); }

void Observation::Begin(Stream stream) {
  stream_ = stream;
  exceptions_ = std::uncaught_exceptions();
  for (const Dumped& dumped : dumped_) {
    if (!dumped.stem.empty()) dump::Save(dumped.stem + kInputEnding, dumped.call->input, stream);
    if (dumped.input_copy.size() > 0) Copy(dumped.call->input, dumped.input_copy, stream);
  }
  if (!traced_) return;
  const bool on_gpu = location_ == Location::kGpu;
  trace::Event event = EventOf(calls_);
  if (!group_key_.empty())
    event.tally = (on_gpu ? trace::kGpuTally : trace::kCpuTally) + group_key_;
  event.meets_all = meets_all_;
  span_ = std::make_unique<trace::Span>(std::move(event),
                                        on_gpu ? std::optional(stream) : std::nullopt);
}

void Observation::Issue() {
  Begin({});
  span_.reset();
}

void Observation::End() {
  span_.reset();
  if (std::uncaught_exceptions() > exceptions_) return;
  for (const Dumped& dumped : dumped_) {
    if (!dumped.stem.empty()) dump::Save(dumped.stem + kOutputEnding, dumped.call->output, stream_);
    try {
      if (dumped.output_copy.size() > 0) Copy(dumped.call->output, dumped.output_copy, stream_);
    } catch (const Error& error) {  // The capture has failed with it, and its end will throw.
      Log(error.what());
    }
  }
}

Clock::time_point* Observation::arrival() const { return span_ ? span_->arrival() : nullptr; }

void RunObservedOp(std::string_view name, const ConstTensorView* input,
                   const ConstTensorView& output, Stream stream,
                   const std::function<void()>& compute) {
  Observation observation({{.name = std::string(name),
                            .input = input != nullptr ? *input : ConstTensorView(),
                            .output = output}},
                          output.location(), stream);
  {
    const Observation::Scope scope(&observation, stream);
    compute();
  }
  Observation::ThrowIfFailed();
}

}  // namespace internal

void Dump(std::string_view name, const ConstTensorView& tensor, Stream stream) {
  if (!internal::Observed() || !internal::dump::Selects(name, "")) return;
  internal::RunObservedOp(name, nullptr, tensor, stream, [] {});
}

}  // namespace rankwise
