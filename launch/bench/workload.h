#pragma once

#include <cstdint>
#include <vector>

#include "launch/bench/bench.h"
#include "parallel/call/collective.h"
#include "rankwise/parallel/communicator.h"

namespace rankwise::launch {

// One collective of one size on one rank, with its buffers and the right answer.
//
// kSend stands for each even rank's message to the next, and kRecv for a SendRecv around the ring.
class Workload {
 public:
  using Kind = internal::CallKind;

  // `bytes` is the size of the larger buffer.
  Workload(const Communicator& world, Kind kind, internal::Reduction reduction, int64_t bytes,
           const BenchOptions& options, bool communication_tensors);
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  const internal::Collective& call() const { return call_; }
  int64_t bytes() const { return bytes_; }
  bool asynchronous() const { return asynchronous_; }
  bool in_place() const { return in_place_; }
  // The peers of a send and of a receive; -1 for none.
  int to() const { return to_; }
  int from() const { return from_; }

  // Touches the output and writes the input again, as a training step would, so that no peer has
  // either in its cache.
  void Refill() const;
  void Run() const;
  // Makes one more call, on a cleared output.
  int64_t CountWrong() const;

 private:
  void ClearOutput() const;
  void LayOut(int64_t elements, bool uneven);
  double Value(int rank, int64_t index) const;
  double ReducedValue(int64_t index) const;

  Communicator world_;
  internal::Collective call_;
  bool asynchronous_;
  bool in_place_;
  int64_t bytes_ = 0;
  int to_ = -1;
  int from_ = -1;
  // Made beforehand, as the peer's tables are.
  AllGatherOptions all_gather_;
  AllToAllOptions all_to_all_;
  GatherOptions gather_ = {.root = 0};
  ReduceScatterOptions reduce_scatter_;
  std::vector<int64_t> offsets_;
  std::vector<int64_t> recv_offsets_;
  Tensor original_;
  Tensor input_;
  Tensor output_;
};

}  // namespace rankwise::launch
