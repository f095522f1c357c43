#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "rankwise/api.h"
#include "rankwise/runtime/stream.h"

namespace rankwise {

struct StepOptions {
  Stream stream = {};  // It must outlive the Step.
  // The calls that run eagerly in graph mode too, before the one that is recorded. NCCL connects at
  // a group's first call, which should not be in a capture.
  int warmup = 1;
};

// A function that the program runs again and again, and the only thing that `mode` affects.
//
// In PyNative mode, and on the CPU, each call runs `body`. In graph mode on the GPU, one call
// captures what `body` enqueues on the stream that it is given, and later calls replay that without
// running `body`. So it must read its inputs from the same tensors every time.
class RANKWISE_API Step {
 public:
  Step(std::string name, std::function<void(Stream)> body, const StepOptions& options = {});
  ~Step();
  Step(Step&&) noexcept;
  Step& operator=(Step&&) noexcept;

  void operator()();

  bool captured() const;
  // Forgets the graph, so that the next call records a new one.
  void Reset();

 private:
  class RANKWISE_HIDDEN State;
  State& state() const;

  std::unique_ptr<State> state_;
};

// The number that the dump and the timeline give the current step. It starts at 0, and each call of
// a Step adds 1 when it returns. A program that resumes, or has no Step, may set it.
RANKWISE_API int64_t StepNumber();
RANKWISE_API void SetStepNumber(int64_t number);

}  // namespace rankwise
