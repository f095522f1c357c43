#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "rankwise/api.h"
#include "rankwise/parallel/call_options.h"
#include "rankwise/runtime/tensor_view.h"

namespace rankwise {

// An input that is read after the function that takes it has returned, and so is never a temporary
// container. A temporary Tensor is fine: the call keeps it alive.
class LastingInput : public ConstTensorView {
 public:
  LastingInput() = default;
  LastingInput(const ConstTensorView& view) : ConstTensorView(view) {}
  template <ElementRange R>
    requires std::ranges::borrowed_range<R>
  LastingInput(R&& range) : ConstTensorView(range) {}  // NOLINT(*-forwarding-reference-overload)
};

namespace internal {

class Bucket;

enum class CallKind : uint8_t {
  kAllGather,
  kAllReduce,
  kAllToAll,
  kBarrier,
  kBroadcast,
  kGather,
  kReduce,
  kReduceScatter,
  kScatter,
  kRecv,
  kSend,
  kNewGroup,
  kDestroyGroup,
};

// What ranks must agree on.
struct Signature {
  int64_t count = 0;  // Elements per rank; in an uneven call, 0.
  // In an uneven call, not 0: a hash of the table that all ranks share. In another, it may be a
  // hash of where the buffers lie in registered memory.
  uint64_t table_hash = 0;
  int32_t root = -1;  // Or the peer.
  int32_t tag = 0;    // A transfer's, or the number of a collective's gradient bucket.
  // These four share a word, which leaves no padding for ranks to exchange.
  uint32_t batch : 29 = 1;      // The collectives that are issued together.
  uint32_t captured : 1 = 0;    // Whether the call is in a CUDA graph.
  uint32_t replayed : 1 = 0;    // Whether that graph is now being launched.
  uint32_t registered : 1 = 0;  // Whether a buffer is registered with NCCL.
  CallKind kind = CallKind::kBarrier;
  DType dtype = DType::kUInt8;
  ReduceOp op = ReduceOp::kSum;
  Location location = Location::kCpu;
};

// Where a call is made. One that ends within its statement need not keep its tensors alive.
struct Origin {
  Origin(CallSite site, bool blocking = false) : site(site), blocking(blocking) {}
  CallSite site;
  bool blocking;
};

// A call's arguments. PrepareCalls() checks them and completes the signature.
struct CallData {
  ConstTensorView input;
  TensorView output;
  Signature signature;
  CallSite site = CallSite("", 0);
  Stream stream;
  // In an uneven call, where each rank's part begins, and then where the last one ends. An AllToAll
  // has one table for what it sends and one for what it receives.
  Counts offsets = {};
  Counts recv_offsets = {};
  std::optional<Seconds> own_timeout = std::nullopt;
  Seconds timeout = kForever;  // Its own, or else what its group's was when it was made.
  bool one_buffer = false;
  bool needs_snapshot = false;  // The input must be copied first, because an output overlaps it.
  std::shared_ptr<Storage> input_owner = {};
  std::shared_ptr<Storage> output_owner = {};
  std::shared_ptr<int> sender = {};  // Where a receive from any peer notes which one it was.
};

}  // namespace internal

inline constexpr int64_t kMaxBatchSize = 1'000'000;

// One call of a batch. Each function mirrors Communicator's of the same name.
class RANKWISE_API Call : private internal::CallData {
  using Input = const LastingInput&;
  using Output = const TensorView&;
  using Site = const internal::Origin&;

 public:
  static Call AllReduce(Output buffer, const AllReduceOptions& options = {},
                        Site site = CallSite::Here());
  static Call AllReduce(Input input, Output output, const AllReduceOptions& options = {},
                        Site site = CallSite::Here());
  static Call Reduce(Output buffer, const ReduceOptions& options, Site site = CallSite::Here());
  static Call Reduce(Input input, Output output, const ReduceOptions& options,
                     Site site = CallSite::Here());
  static Call Broadcast(Output buffer, const BroadcastOptions& options,
                        Site site = CallSite::Here());
  static Call Broadcast(Input input, Output output, const BroadcastOptions& options,
                        Site site = CallSite::Here());
  static Call AllGather(Output buffer, const AllGatherOptions& options = {},
                        Site site = CallSite::Here());
  static Call AllGather(Input input, Output output, const AllGatherOptions& options = {},
                        Site site = CallSite::Here());
  static Call Gather(Input input, Output output, const GatherOptions& options,
                     Site site = CallSite::Here());
  static Call Scatter(Input input, Output output, const ScatterOptions& options,
                      Site site = CallSite::Here());
  static Call ReduceScatter(Input input, Output output, const ReduceScatterOptions& options = {},
                            Site site = CallSite::Here());
  static Call AllToAll(Output buffer, const AllToAllOptions& options = {},
                       Site site = CallSite::Here());
  static Call AllToAll(Input input, Output output, const AllToAllOptions& options = {},
                       Site site = CallSite::Here());
  static Call Send(Input input, const PeerOptions& options, Site site = CallSite::Here());
  static Call Recv(Output output, const PeerOptions& options, Site site = CallSite::Here());

 private:
  friend class Communicator;
  friend class internal::Bucket;
  Call(internal::CallKind kind, const ConstTensorView& from, Output to, Stream on,
       const std::optional<Seconds>& within, Site where);
  static Call RecvFromAny(Output output, const RecvFromAnyOptions& options, Site site);
  static Call Barrier(const BarrierOptions& options, Site site);
};

}  // namespace rankwise
