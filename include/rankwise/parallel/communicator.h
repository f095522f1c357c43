#pragma once

#include <array>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "rankwise/api.h"
#include "rankwise/parallel/call.h"
#include "rankwise/parallel/group.h"
#include "rankwise/parallel/work.h"
#include "rankwise/runtime/tensor.h"

namespace rankwise {

// A cheap handle to a group's collectives. Every member makes the same calls in the same order.
//
// A buffer is a Tensor, a view, or a contiguous range in host memory. On the CPU a call returns
// when it is done with its buffers; on the GPU it is enqueued on its stream. A call runs in place
// if its input is its output, or if the smaller of the two is this rank's part of the larger.
class RANKWISE_API Communicator {
  using Input = const ConstTensorView&;
  using Lasting = const LastingInput&;
  using Output = const TensorView&;
  using Site = CallSite;

 public:
  explicit Communicator(std::shared_ptr<internal::GroupState> state) : state_(std::move(state)) {}
  // There is no move, so a handle is never empty.
  Communicator(const Communicator&) = default;
  Communicator& operator=(const Communicator&) = default;
  bool operator==(const Communicator&) const = default;

  int rank() const;
  int size() const { return group().size(); }
  const std::string& name() const { return group().name(); }
  const Group& group() const;  // The members, and the translation of ranks.

  // How long this rank's later calls may wait, unless they have a timeout of their own. It may be
  // kForever.
  Seconds timeout() const;
  void set_timeout(Seconds timeout) const;

  // A tensor that collectives reach without a copy: on the CPU, in the host's shared memory.
  Tensor NewTensor(const Shape& shape, DType dtype, const TensorOptions& options = {}) const;
  // The same, and on the GPU it is registered with NCCL. It is a collective there, and if one
  // member passes such a tensor to a call of this group, all pass the same part of theirs.
  Tensor NewRegisteredTensor(const Shape& shape, DType dtype, const TensorOptions& options = {},
                             Site site = Site::Here()) const;

  // Every rank gets the element-wise reduction of all inputs.
  void AllReduce(Output buffer, const AllReduceOptions& options = {},
                 Site site = Site::Here()) const {
    Run(Call::AllReduce(buffer, options, Blocking(site)));
  }
  void AllReduce(Input input, Output output, const AllReduceOptions& options = {},
                 Site site = Site::Here()) const {
    Run(Call::AllReduce(input, output, options, Blocking(site)));
  }

  // Only the root gets the reduction. Elsewhere `output` is ignored and `buffer` is left alone.
  void Reduce(Output buffer, const ReduceOptions& options, Site site = Site::Here()) const {
    Run(Call::Reduce(buffer, options, Blocking(site)));
  }
  void Reduce(Input input, Output output, const ReduceOptions& options,
              Site site = Site::Here()) const {
    Run(Call::Reduce(input, output, options, Blocking(site)));
  }

  // Every rank gets the root's input. Elsewhere `input` is ignored.
  void Broadcast(Output buffer, const BroadcastOptions& options, Site site = Site::Here()) const {
    Run(Call::Broadcast(buffer, options, Blocking(site)));
  }
  void Broadcast(Input input, Output output, const BroadcastOptions& options,
                 Site site = Site::Here()) const {
    Run(Call::Broadcast(input, output, options, Blocking(site)));
  }

  // Every rank gets all inputs, in rank order. In place, this rank's part of `buffer` is its input.
  void AllGather(Output buffer, const AllGatherOptions& options = {},
                 Site site = Site::Here()) const {
    Run(Call::AllGather(buffer, options, Blocking(site)));
  }
  void AllGather(Input input, Output output, const AllGatherOptions& options = {},
                 Site site = Site::Here()) const {
    Run(Call::AllGather(input, output, options, Blocking(site)));
  }

  // The root gets all inputs, in rank order. Elsewhere `output` is ignored.
  void Gather(Input input, Output output, const GatherOptions& options,
              Site site = Site::Here()) const {
    Run(Call::Gather(input, output, options, Blocking(site)));
  }

  // Each rank gets its part of the root's input. Elsewhere `input` is ignored.
  void Scatter(Input input, Output output, const ScatterOptions& options,
               Site site = Site::Here()) const {
    Run(Call::Scatter(input, output, options, Blocking(site)));
  }

  // Each rank gets its part of the reduction.
  void ReduceScatter(Input input, Output output, const ReduceScatterOptions& options = {},
                     Site site = Site::Here()) const {
    Run(Call::ReduceScatter(input, output, options, Blocking(site)));
  }

  // Part j of rank i's input becomes part i of rank j's output.
  void AllToAll(Output buffer, const AllToAllOptions& options = {},
                Site site = Site::Here()) const {
    Run(Call::AllToAll(buffer, options, Blocking(site)));
  }
  void AllToAll(Input input, Output output, const AllToAllOptions& options = {},
                Site site = Site::Here()) const {
    Run(Call::AllToAll(input, output, options, Blocking(site)));
  }

  // A Send waits for the matching Recv, whatever its size.
  void Send(Input input, const PeerOptions& options, Site site = Site::Here()) const {
    Run(Call::Send(input, options, Blocking(site)));
  }
  void Recv(Output output, const PeerOptions& options, Site site = Site::Here()) const {
    Run(Call::Recv(output, options, Blocking(site)));
  }
  // Receives from whichever other member sends with this tag, and returns that member's rank. It
  // is for host memory, in a group that overlaps its transfers.
  int RecvFromAny(Output output, const RecvFromAnyOptions& options = {},
                  Site site = Site::Here()) const {
    return RecvFromAnyAsync(output, options, site).Sender();
  }
  void SendRecv(Input input, Output output, const SendRecvOptions& options,
                Site site = Site::Here()) const;

  // Makes all the sends and receives at once, then the collectives. Every input is read before any
  // output is written. Members must batch the same collectives.
  void Batch(std::vector<Call> calls, const BatchOptions& options = {}) const;

  // Returns once every member has called it. It holds up the host, and no stream.
  void Barrier(Site site = Site::Here()) const { Barrier({}, site); }
  void Barrier(const BarrierOptions& options, Site site = Site::Here()) const {
    Run(Call::Barrier(options, site));
  }

  // The same calls, returning at once. A group runs its calls one after another, in order. Tensors
  // are kept alive; other memory is borrowed until the Work is complete.
  Work AllReduceAsync(Output buffer, const AllReduceOptions& options = {},
                      Site site = Site::Here()) const {
    return Start(Call::AllReduce(buffer, options, site));
  }
  Work AllReduceAsync(Lasting input, Output output, const AllReduceOptions& options = {},
                      Site site = Site::Here()) const {
    return Start(Call::AllReduce(input, output, options, site));
  }
  Work ReduceAsync(Output buffer, const ReduceOptions& options, Site site = Site::Here()) const {
    return Start(Call::Reduce(buffer, options, site));
  }
  Work ReduceAsync(Lasting input, Output output, const ReduceOptions& options,
                   Site site = Site::Here()) const {
    return Start(Call::Reduce(input, output, options, site));
  }
  Work BroadcastAsync(Output buffer, const BroadcastOptions& options,
                      Site site = Site::Here()) const {
    return Start(Call::Broadcast(buffer, options, site));
  }
  Work BroadcastAsync(Lasting input, Output output, const BroadcastOptions& options,
                      Site site = Site::Here()) const {
    return Start(Call::Broadcast(input, output, options, site));
  }
  Work AllGatherAsync(Output buffer, const AllGatherOptions& options = {},
                      Site site = Site::Here()) const {
    return Start(Call::AllGather(buffer, options, site));
  }
  Work AllGatherAsync(Lasting input, Output output, const AllGatherOptions& options = {},
                      Site site = Site::Here()) const {
    return Start(Call::AllGather(input, output, options, site));
  }
  Work GatherAsync(Lasting input, Output output, const GatherOptions& options,
                   Site site = Site::Here()) const {
    return Start(Call::Gather(input, output, options, site));
  }
  Work ScatterAsync(Lasting input, Output output, const ScatterOptions& options,
                    Site site = Site::Here()) const {
    return Start(Call::Scatter(input, output, options, site));
  }
  Work ReduceScatterAsync(Lasting input, Output output, const ReduceScatterOptions& options = {},
                          Site site = Site::Here()) const {
    return Start(Call::ReduceScatter(input, output, options, site));
  }
  Work AllToAllAsync(Output buffer, const AllToAllOptions& options = {},
                     Site site = Site::Here()) const {
    return Start(Call::AllToAll(buffer, options, site));
  }
  Work AllToAllAsync(Lasting input, Output output, const AllToAllOptions& options = {},
                     Site site = Site::Here()) const {
    return Start(Call::AllToAll(input, output, options, site));
  }
  Work SendAsync(Lasting input, const PeerOptions& options, Site site = Site::Here()) const {
    return Start(Call::Send(input, options, site));
  }
  Work RecvAsync(Output output, const PeerOptions& options, Site site = Site::Here()) const {
    return Start(Call::Recv(output, options, site));
  }
  Work RecvFromAnyAsync(Output output, const RecvFromAnyOptions& options = {},
                        Site site = Site::Here()) const {
    return Start(Call::RecvFromAny(output, options, site));
  }
  Work SendRecvAsync(Lasting input, Output output, const SendRecvOptions& options,
                     Site site = Site::Here()) const;
  Work BatchAsync(std::vector<Call> calls, const BatchOptions& options = {}) const;
  Work BarrierAsync(Site site = Site::Here()) const { return BarrierAsync({}, site); }
  Work BarrierAsync(const BarrierOptions& options, Site site = Site::Here()) const {
    return Start(Call::Barrier(options, site));
  }

  // For a call whose kind is known only at run time. `stream` takes the place of its own,
  // and so does `timeout` if it is given.
  void Run(Call&& call, Stream stream, const CallTimeout& timeout = std::nullopt) const;
  Work Start(Call&& call, Stream stream, const CallTimeout& timeout = std::nullopt) const;

  // Blocks the host until this group's earlier calls are complete and verified.
  void Synchronize() const;

  internal::GroupState& state() const { return *state_; }

 private:
  RANKWISE_HIDDEN static std::array<internal::CallData, 2> Pair(Input input, Output output,
                                                                const SendRecvOptions& options,
                                                                const internal::Origin& origin);
  RANKWISE_HIDDEN static std::vector<internal::CallData> Unwrap(std::vector<Call>& calls,
                                                                const BatchOptions& options);
  static internal::Origin Blocking(Site site) { return {site, /*blocking=*/true}; }
  void Run(Call&& call) const { Run(std::move(call), call.stream); }
  Work Start(Call&& call) const { return Start(std::move(call), call.stream); }

  std::shared_ptr<internal::GroupState> state_;
};

}  // namespace rankwise
