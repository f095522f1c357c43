#pragma once

#include <memory>

#include "array.h"
#include "rankwise/parallel/work.h"
#include "streams.h"

namespace rankwise::python {

// The memory that a call works on: its two arrays, or the Calls of a batch.
struct Borrowed {
  Array input;
  Array output;
  nb::object calls;
};

// rankwise.Work. If it goes before its call has ended, the memory is kept until then.
class HeldWork {
 public:
  HeldWork(std::unique_ptr<Borrowed> memory, CallStreams streams)
      : memory_(std::move(memory)), streams_(std::move(streams)) {}
  HeldWork(HeldWork&&) = default;
  ~HeldWork();

  // Needs no GIL. `start` takes the stream and returns the Work.
  template <class Start>
  void Begin(const Start& start) {
    streams_.Enter();
    work_ = start(streams_.chosen().stream);
  }

  void Wait(nb::handle stream);
  void Synchronize();
  bool WaitFor(nb::handle limit);
  bool IsComplete();
  int Sender();
  void OnEnd(const nb::callable& callback) const;

 private:
  void Release();

  std::unique_ptr<Borrowed> memory_;
  CallStreams streams_;
  Work work_;
};

// Lets go of the memory of dropped Works whose calls have ended. Without `all` it takes constant
// time on average, and may leave some for later.
void ReleaseEndedCalls(bool all = false);

}  // namespace rankwise::python
