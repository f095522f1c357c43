#include "runtime/observe/recording.h"

#include <algorithm>
#include <mutex>

#include "context/log.h"
#include "runtime/files/dot.h"
#include "runtime/files/file.h"
#include "runtime/gpu_tools.h"
#include "runtime/observe/dumper.h"
#include "runtime/observe/process_rank.h"
#include "runtime/storage.h"

namespace rankwise::internal {
namespace {

thread_local Recording* current = nullptr;

bool Covers(const ConstTensorView& outer, const ConstTensorView& inner) {
  const auto begin = [](const ConstTensorView& view) {
    return reinterpret_cast<uintptr_t>(view.data());
  };
  return begin(outer) <= begin(inner) &&
         begin(inner) + inner.bytes() <= begin(outer) + outer.bytes();
}

}  // namespace

std::string DescribeTensor(const ConstTensorView& view) {
  return std::string(Name(view.dtype())) + view.shape().ToString();
}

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
  writers_.clear();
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
  Draw(call);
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

// An arrow stands for data, and a dotted line for order alone.
void Recording::Draw(const ObservedCall& call) {
  const std::string node = fmt::format("call{}", calls_);
  const std::string label =
      call.group.empty() ? fmt::format("{}\n{}", call.name, DescribeTensor(call.output))
                         : fmt::format("{}\ngroup {}\n{}", call.detail, call.group, call.site);
  picture_ += fmt::format("{} [label={}{}]\n", node, DotString(label),
                          call.group.empty() ? "" : " style=filled fillcolor=lightblue");
  std::erase_if(writers_, [](const Writer& writer) {
    return writer.view.storage() != nullptr && writer.storage.expired();
  });
  const std::string previous = fmt::format("call{}", calls_ - 1);
  bool has_source = call.input.size() == 0;
  bool follows = calls_++ == 0;
  for (const Writer& writer : writers_) {
    if (!Overlap(writer.view, call.input)) continue;
    picture_ += fmt::format("{} -> {} [label={}]\n", writer.node, node,
                            DotString(DescribeTensor(call.input)));
    has_source = true;
    follows |= writer.node == previous;
  }
  if (!has_source) {
    picture_ += fmt::format("{0}_input [label={1} shape=ellipse]\n{0}_input -> {0}\n", node,
                            DotString(DescribeTensor(call.input)));
  }
  if (!follows) picture_ += fmt::format("{} -> {} [style=dotted]\n", previous, node);
  if (call.output.size() == 0) return;
  std::erase_if(writers_, [&](const Writer& writer) { return Covers(call.output, writer.view); });
  Storage* const storage = call.output.storage();
  writers_.push_back({call.output,
                      storage != nullptr ? storage->weak_from_this() : std::weak_ptr<Storage>(),
                      node});
}

void Recording::SavePicture() const {
  static std::mutex mutex;
  static auto& counts = *new std::map<std::string, int>;  // Steps may share a name.
  const std::lock_guard lock(mutex);
  const std::string name = FileNamePart(step_);
  const int count = counts[name] + 1;
  SaveDot(
      fmt::format("rank{}.{}{}", ProcessRank(), name, count == 1 ? "" : fmt::format(".{}", count)),
      fmt::format("{} on rank {}", step_, ProcessRank()), picture_);
  counts[name] = count;
}

}  // namespace rankwise::internal
