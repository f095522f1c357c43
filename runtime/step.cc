#include "rankwise/runtime/step.h"

#include "context/context_internal.h"
#include "context/log.h"
#include "context/mutex.h"
#include "runtime/observe/recording.h"
#include "runtime/observe/tracer.h"
#include "runtime/target.h"

namespace rankwise {
namespace {

namespace gpu = internal::gpu;
namespace trace = internal::trace;
using internal::Recording;
using internal::Throw;

std::atomic<int64_t> step_number = 0;
thread_local std::optional<Stream> stream_of_running_step;

}  // namespace

class Step::State {
 public:
  State(std::string name, std::function<void(Stream)> body, const StepOptions& options)
      : name_(std::move(name)), body_(std::move(body)), options_(options) {
    if (!body_) Throw<ValueError>("step \"{}\" has no body", name_);
    if (options.warmup < 0)
      Throw<ValueError>("warmup cannot be negative, but is {}", options.warmup);
  }

  void Call() {
    // A step within a step is just a part of it.
    if (stream_of_running_step) {
      const Stream stream = options_.stream == Stream() ? *stream_of_running_step : options_.stream;
      if (const Recording* outer = Recording::Capturing()) {
        outer->RequireCaptured(fmt::format("step \"{}\"", name_), Location::kGpu, stream);
      }
      return body_(stream);
    }
    ReadOptions();
    const bool captures = in_graph_mode_ && on_gpu_;
    const Stream stream =
        captures && options_.stream == Stream() ? gpu::CapturableStream() : options_.stream;
    // Steps without a stream share one, so two threads' work would end up in one graph.
    static internal::Mutex shared_stream_mutex;
    std::optional<internal::Lock> shared_stream;
    if (stream != options_.stream) shared_stream.emplace(shared_stream_mutex);
    std::optional<trace::Span> span;
    if (internal::Observed() && trace::IsTaking()) {
      span.emplace(trace::Event{trace::Level::kTraining, "step", name_,
                                fmt::format(R"("step":{})", StepNumber())},
                   on_gpu_ ? std::optional(stream) : std::nullopt);
    }
    if (captures && gpu::CaptureOf(stream) == 0 && calls_ >= options_.warmup) {
      if (!graph_) Capture(stream);
      recording_->Replay([&] { graph_->Launch(stream); });
    } else if (in_graph_mode_ && !on_gpu_ && !recording_ && calls_ >= options_.warmup) {
      auto recording = std::make_unique<Recording>(name_, std::nullopt);
      recording->Take([&] { RunBody(stream); });
      recording_ = std::move(recording);
    } else {
      RunBody(stream);
    }
    ++calls_;
    ++step_number;
    SavePictureIfAsked();
  }

  bool captured() const { return graph_ != nullptr; }

  void Reset() {
    graph_.reset();
    recording_.reset();
    saved_ = false;
  }

 private:
  void ReadOptions() {
    const uint64_t version = internal::ContextVersion();
    if (version == version_) return;
    const Context context = GetContext();
    on_gpu_ = internal::TargetLocation() == Location::kGpu;
    in_graph_mode_ = context.mode == Mode::kGraph;
    saves_ = context.save_graphs;
    version_ = version;
    // An eager run may rebind the tensors that the graph would go on writing.
    if (!in_graph_mode_ || (graph_ && !on_gpu_)) Reset();
  }

  void RunBody(Stream stream) {
    struct Running {
      explicit Running(Stream on) { stream_of_running_step = on; }
      ~Running() { stream_of_running_step.reset(); }
    } const running(stream);
    body_(stream);
  }

  void Capture(Stream stream) {
    auto recording = std::make_unique<Recording>(name_, stream);
    graph_ = gpu::Graph::Capture(stream, [&] { recording->Take([&] { RunBody(stream); }); });
    recording_ = std::move(recording);
  }

  void SavePictureIfAsked() {
    if (saves_ && recording_ && !std::exchange(saved_, true)) recording_->SavePicture();
  }

  const std::string name_;
  const std::function<void(Stream)> body_;
  const StepOptions options_;
  int64_t calls_ = 0;

  uint64_t version_ = 0;
  bool on_gpu_ = false;
  bool in_graph_mode_ = false;
  bool saves_ = false;

  std::unique_ptr<Recording> recording_;
  std::unique_ptr<gpu::Graph> graph_;
  bool saved_ = false;
};

Step::Step(std::string name, std::function<void(Stream)> body, const StepOptions& options)
    : state_(std::make_unique<State>(std::move(name), std::move(body), options)) {}

Step::~Step() = default;

Step::Step(Step&&) noexcept = default;

Step& Step::operator=(Step&&) noexcept = default;

Step::State& Step::state() const {
  if (!state_) Throw<RuntimeError>("this Step has been moved from");
  return *state_;
}

void Step::operator()() { state().Call(); }

bool Step::captured() const { return state().captured(); }

void Step::Reset() { state().Reset(); }

int64_t StepNumber() { return step_number; }

void SetStepNumber(int64_t number) {
  if (number < 0) Throw<ValueError>("a step's number cannot be negative, but is {}", number);
  step_number = number;
}

}  // namespace rankwise
