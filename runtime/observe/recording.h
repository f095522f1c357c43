#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rankwise/runtime/tensor.h"
#include "runtime/observe/observation.h"
#include "runtime/observe/step_picture.h"

namespace rankwise::internal {

// The calls of one run of a step: its picture and, if it is captured, what a replay needs besides
// the CUDA graph.
class Recording {
 public:
  // Lets the collectives launch a graph that holds some of them.
  class Launcher {
   public:
    virtual ~Launcher() = default;
    virtual void Launch(Stream stream, const std::function<void()>& launch) = 0;
  };

  // With a stream, the step is captured on it.
  Recording(std::string step, std::optional<Stream> stream)
      : step_(std::move(step)), stream_(stream) {}

  // Records what `body` calls on this thread.
  void Take(const std::function<void()>& body);
  static Recording* Current();    // Null outside Take().
  static Recording* Capturing();  // The same, but only if it is captured.

  bool captures() const { return stream_.has_value(); }
  uint64_t capture() const { return capture_; }  // Never the same twice.
  // Throws if a replay would leave the call out.
  void Add(const ObservedCall& call, Location location, Stream stream);
  void RequireCaptured(std::string_view call, Location location, Stream stream) const;
  // Room in the graph's own memory for a copy of `view`.
  Tensor NewLike(const ConstTensorView& view) const;
  // Keeps the tensor behind `view`, if it is one, for as long as the graph may use it.
  void Keep(const ConstTensorView& view);

  void AfterEachReplay(std::function<void(Stream)> action) {
    actions_.push_back(std::move(action));
  }
  void BeforeEachReplay(std::function<void()> check) { replay_checks_.push_back(std::move(check)); }
  // For a check that throws if the step cannot be replayed as it has ended.
  void AtEndOfCapture(std::function<void()> check) { checks_.push_back(std::move(check)); }
  std::unique_ptr<Launcher>& launcher() { return launcher_; }

  void Replay(const std::function<void()>& launch);
  void SavePicture() const { picture_.Save(step_); }

 private:
  std::string step_;
  std::optional<Stream> stream_;
  uint64_t capture_ = 0;
  std::map<const Storage*, std::shared_ptr<Storage>> kept_;
  std::vector<std::weak_ptr<Storage>> own_;  // Allocated by the graph, and mostly freed by it.
  std::vector<Stream> homes_;                // Of the kept tensors, but for the step's own.
  bool replayed_ = false;
  std::vector<std::function<void(Stream)>> actions_;
  std::vector<std::function<void()>> checks_;
  std::vector<std::function<void()>> replay_checks_;
  std::unique_ptr<Launcher> launcher_;

  StepPicture picture_;
};

// For calls that advance some state on the host, which a replay would leave as it is.
void RefuseInCapturedStep(std::string_view call);

}  // namespace rankwise::internal
