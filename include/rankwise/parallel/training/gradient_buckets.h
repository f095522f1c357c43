#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "rankwise/api.h"
#include "rankwise/parallel/communicator.h"

namespace rankwise {

struct BucketOptions {
  // A bucket is closed once it holds this much. A gradient this large is reduced where it is.
  // By default 1 MiB on the CPU and 16 MiB on the GPU.
  std::optional<int64_t> bucket_bytes = std::nullopt;
  ReduceOp op = ReduceOp::kAverage;  // Or kSum.
  // Whether a gradient that is not marked counts as unused. Otherwise it is an error.
  Flag unmarked_is_unused = false;
};

// Averages the program's own gradients over a group, many in one call, while the backward pass goes
// on. One thread at a time uses it.
//
// Buckets start in one order on every rank, whatever the order of the marks. On the CPU they have
// an order of their own, so the group may make other calls meanwhile. On the GPU all calls share
// one order: a call between the first mark and Finish() is a MismatchError unless all ranks have
// started the same number of buckets before it.
class RANKWISE_API GradientBuckets {
 public:
  // Every member calls this with the same list, in the order of the forward pass, or all get a
  // MismatchError. Tensors are kept alive; other memory is borrowed.
  GradientBuckets(const Communicator& group, const std::vector<TensorView>& gradients,
                  const BucketOptions& options = {}, CallSite site = CallSite::Here());
  ~GradientBuckets();  // Waits for the calls that it has started on the CPU.
  GradientBuckets(GradientBuckets&&) noexcept;
  GradientBuckets& operator=(GradientBuckets&&) noexcept;

  // The gradient at this position is complete, or will be once the work so far on `stream` is.
  // Leave it alone until Finish().
  void MarkReady(int index, Stream stream = {});
  // This pass gives it nothing. It counts as zeros, whatever it holds.
  void MarkUnused(int index, Stream stream = {});

  // Ends the pass. Every gradient then holds the average, on the GPU for later work on `stream`.
  // If one has had no mark since the last average, this throws, and the pass stays open.
  void Finish(Stream stream = {});

  // While this is on, passes send nothing, and the program adds to its gradients. The next pass
  // with it off averages the totals, those that only an earlier pass marked included.
  void set_accumulating(Flag accumulating);

  int bucket_count() const;
  int buckets_started() const;  // In this pass.

 private:
  class RANKWISE_HIDDEN State;
  State& state() const;

  std::shared_ptr<State> state_;
};

}  // namespace rankwise
