#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "context/switches.h"
#include "rankwise/runtime/tensor_view.h"
#include "runtime/backoff.h"

// The one place where calls meet the dump, the timeline and the recording of steps.
namespace rankwise::internal {

namespace trace {
class Span;
}

struct ObservedCall {
  std::string name;
  std::string group = {};   // Empty for an op.
  std::string detail = {};  // Such as "AllReduce(sum, float32[8])".
  std::string site = {};
  ConstTensorView input = {};
  ConstTensorView output = {};
};

// Such as "float32[3, 4]".
std::string DescribeTensor(const ConstTensorView& view);

// Calls that are issued together. It is made by the thread that issues them, which fixes their
// order. If that throws, they have not begun.
class Observation {
 public:
  // `group_key` is empty for an op, and otherwise the same on all of a group's members.
  Observation(std::vector<ObservedCall> calls, Location location, Stream stream,
              std::string group_key = {}, bool meets_all = false);
  ~Observation();

  // Brackets the calls' work, on the thread that does it or enqueues it on `stream`. With a null
  // observation it does nothing.
  class Scope {
   public:
    Scope(Observation* observation, Stream stream) : observation_(observation) {
      if (observation_ != nullptr) observation_->Begin(stream);
    }
    ~Scope() {
      if (observation_ != nullptr) observation_->End();
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

    // Where to note when the last peer came; null if nobody asks.
    Clock::time_point* arrival() const {
      return observation_ == nullptr ? nullptr : observation_->arrival();
    }

   private:
    Observation* observation_;
  };

  // In place of a Scope, for work on the CPU that any thread may finish. The timeline shows only
  // its issuing.
  void Issue();
  void Complete() { End(); }

  // Throws what has gone wrong with the dump, once the calls are safely over.
  static void ThrowIfFailed();

 private:
  struct Dumped;

  void Begin(Stream stream);
  void End();
  Clock::time_point* arrival() const;

  std::vector<ObservedCall> calls_;
  Location location_;
  std::string group_key_;
  bool meets_all_;
  bool traced_;
  std::vector<Dumped> dumped_;
  Stream stream_;
  int exceptions_ = 0;
  std::unique_ptr<trace::Span> span_;
};

void RunObservedOp(std::string_view name, const ConstTensorView* input,
                   const ConstTensorView& output, Stream stream,
                   const std::function<void()>& compute);

// Runs `compute`, which writes an op's output. `input` is null if the op reads no tensor.
template <class Compute>
void RunOp(std::string_view name, const ConstTensorView* input, const ConstTensorView& output,
           Stream stream, const Compute& compute) {
  if (!Observed()) [[likely]]
    return compute();
  RunObservedOp(name, input, output, stream, std::cref(compute));
}

}  // namespace rankwise::internal
