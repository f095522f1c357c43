#include "runtime/observe/recording.h"

#include <algorithm>

#include "context/log.h"
#include "runtime/gpu_tools.h"
#include "runtime/observe/dumper.h"
#include "runtime/storage.h"

namespace rankwise::internal {
namespace {

thread_local Recording* current = nullptr;

}  // namespace

void RefuseInCapturedStep(std::string_view call) {
  if (const Recording* recording = Recording::Capturing()) {
    recording->RequireCaptured(call, Location::kCpu, {});
  }
}

Recording* Recording::Current() { return current; }

Recording* Recording::Capturing() {
  return current != nullptr && current->captures() ? current : nullptr;
}

void Recording::Take(const std::function<void()>& body) {
  struct Turn {
    explicit Turn(Recording* recording) {
      current = recording;
      switches += kRecordingUnit;
    }
    ~Turn() {
      current = nullptr;
      switches -= kRecordingUnit;
    }
  } const turn(this);
  if (stream_) capture_ = gpu::CaptureOf(*stream_);
  body();
  for (const std::function<void()>& check : std::exchange(checks_, {})) check();
  for (const std::weak_ptr<Storage>& storage : std::exchange(own_, {})) {
    if (const std::shared_ptr<Storage> survivor = storage.lock()) kept_[survivor.get()] = survivor;
  }
  picture_.Finish();
}

void Recording::RequireCaptured(std::string_view call, Location location, Stream stream) const {
  if (location == Location::kCpu) {
    Throw<RuntimeError>(
        "{} runs on the host, so replays of step \"{}\" would skip it; call it outside the step",
        call, step_);
  }
  if (gpu::CaptureOf(stream) != capture_) {
    Throw<RuntimeError>(
        "{} is not on the stream of step \"{}\", so replays would skip it; pass it that stream",
        call, step_);
  }
}

void Recording::Add(const ObservedCall& call, Location location, Stream stream) {
  if (captures()) {
    RequireCaptured(call.site.empty() ? call.name : call.name + " at " + call.site, location,
                    stream);
    Keep(call.input);
    Keep(call.output);
  }
  picture_.Add(call);
}

Tensor Recording::NewLike(const ConstTensorView& view) const {
  return Tensor::Empty(view.shape(), view.dtype(),
                       {.location = Location::kGpu, .stream = *stream_});
}

void Recording::Keep(const ConstTensorView& view) {
  if (view.storage() == nullptr || view.location() != Location::kGpu) return;
  const gpu::Origin origin = gpu::OriginOf(view);
  if (origin.capture == capture_) return own_.push_back(view.storage()->weak_from_this());
  kept_[view.storage()] = view.storage()->shared_from_this();
  const bool in_step = origin.stream == Stream() && stream_ == gpu::CapturableStream();
  if (!in_step && origin.stream != stream_ && std::ranges::count(homes_, origin.stream) == 0) {
    homes_.push_back(origin.stream);
  }
}

// As in an eager step, a tensor's use follows its allocation, and precedes reads and its free.
void Recording::Replay(const std::function<void()>& launch) {
  dump::Flush();
  dump::ThrowIfFailed();
  for (const std::function<void()>& check : replay_checks_) check();
  if (!std::exchange(replayed_, true)) {
    for (const Stream home : homes_) gpu::Order(home, *stream_);
  }
  launcher_ ? launcher_->Launch(*stream_, launch) : launch();
  for (const Stream home : homes_) gpu::Order(*stream_, home);
  for (const std::function<void(Stream)>& action : actions_) action(*stream_);
}

}  // namespace rankwise::internal
