#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "rankwise/api.h"
#include "rankwise/context/option_value.h"
#include "rankwise/runtime/tensor_view.h"

namespace rankwise {

namespace internal {
class Lane;
}

// An asynchronous call. A Work may outlast its group and its job.
//
// Dropping it never cancels the call. If the call borrows host memory that no Tensor keeps alive,
// dropping or overwriting the last copy waits for it; so declare the Work after its buffers.
class RANKWISE_API Work {
 public:
  Work() = default;  // Complete.
  Work(std::shared_ptr<internal::Lane> lane, uint64_t number, Stream stream,
       std::shared_ptr<const int> sender = nullptr)
      : lane_(std::move(lane)), number_(number), stream_(stream), sender_(std::move(sender)) {}

  // These six throw the call's error, if it has failed.
  //
  // On the CPU, Wait() blocks until the call is complete. On the GPU, it orders a stream after the
  // call: the call's own `.stream`, or the given one.
  void Wait() const { Wait(stream_); }
  void Wait(Stream stream) const;
  // Blocks the host until the call is complete, which includes being verified.
  void Synchronize() const;
  // The same for at most `limit`. Returns whether the call is complete; if it is not, it goes on.
  bool WaitFor(Seconds limit) const;
  bool IsComplete() const;
  // For RecvFromAnyAsync(): waits for the call, and returns the rank that has sent.
  int Sender() const;

  // Whether the call is done with its memory, having completed or failed. This never throws.
  bool HasEnded() const;

  // Has a thread of Rankwise's run `callback` once the call has completed or failed; IsComplete()
  // then tells which. A group's callbacks start in the order in which its calls end. A callback may
  // make calls, which wait until the group's earlier callbacks have returned. It may wait for a
  // later callback that makes none. It must not throw. The job's end waits for it.
  void OnEnd(std::function<void()> callback) const;

 private:
  RANKWISE_HIDDEN internal::Lane* lane() const;

  std::shared_ptr<internal::Lane> lane_;
  uint64_t number_ = 0;
  Stream stream_;
  std::shared_ptr<const int> sender_;
};

}  // namespace rankwise
