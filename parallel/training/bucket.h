#pragma once

#include <vector>

#include "rankwise/parallel/communicator.h"

namespace rankwise::internal {

// Gradients of one dtype and location that travel in one call.
class Bucket {
 public:
  Bucket(const Communicator& group, std::vector<TensorView> gradients, CallSite site);

  bool on_gpu() const { return gradients_.front().location() == Location::kGpu; }

  // Takes a member's values, or zeros, as `stream` leaves them.
  void Fill(int member, bool with_zeros, Stream stream);
  bool full() const { return filled_ == gradients_.size(); }
  // Unless `overlaps`, a call on the CPU runs on this thread, which is quicker. `number` counts
  // from 1, and keeps the call from being taken for any other.
  void Start(const Communicator& group, int number, ReduceOp op, bool overlaps, CallSite site);
  // Gives the gradients their results, and empties the bucket.
  void Finish(Stream stream);
  void Clear();

 private:
  bool in_place() const { return room_.size() == 0; }
  std::byte* PlaceOf(int member) const;

  std::vector<TensorView> gradients_;
  std::vector<int64_t> offsets_;  // In bytes.
  TensorView values_;             // The room, or else the gradients themselves.
  Tensor room_;
  Tensor segments_;

  size_t filled_ = 0;
  std::vector<Stream> streams_;  // Of this pass's members on the GPU.
  Work work_;
};

}  // namespace rankwise::internal
