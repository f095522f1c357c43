#pragma once

#include <list>

#include "tests/simulated_gpu/nccl_fabric.h"

namespace simulated_gpu {

struct Communicator {
  static constexpr std::string_view kName = "communicator";

  std::shared_ptr<Fabric> fabric;
  int rank = 0;
  int ranks = 0;
  int device = 0;
  bool blocking = true;
  CommunicatorInfo info = {};
  std::list<std::span<const std::byte>> registrations = {};
  bool connects_lazily = true;
  bool in_progress = false;
  bool initialized = false;
  bool finalized = false;
  bool aborted = false;
  ncclResult_t error = ncclSuccess;
  OpPtr last_kernel = nullptr;
  // Shared with each of its kernels that is unfinished or in a graph.
  std::shared_ptr<int> kernel_token = std::make_shared<int>();

  Member& member(int index) const { return fabric->members[index]; }
};

// What ranks must agree on.
struct Signature {
  enum Kind { kAllReduce, kReduce, kBroadcast, kAllGather, kReduceScatter, kSend, kRecv };
  Kind kind = kAllReduce;
  ncclDataType_t type = ncclInt8;
  ncclRedOp_t op = ncclSum;
  int root = 0;  // Or the peer.
  size_t count = 0;
  bool registered = false;  // Whether the input or the output is.

  bool operator==(const Signature&) const = default;
};

// One rank's part in one call.
struct Call : Signature {
  const void* input = nullptr;
  void* output = nullptr;
  std::string_view name = {};
  bool fails = false;      // With an asynchronous error.
  bool reordered = false;  // Whether its ring starts at another rank than usual.

  bool point_to_point() const { return kind == kSend || kind == kRecv; }
  bool reduces() const { return kind == kAllReduce || kind == kReduce || kind == kReduceScatter; }
  size_t bytes() const;  // Of one message.
  size_t InputBytes(const Communicator& communicator) const;
  size_t OutputBytes(const Communicator& communicator) const;
};

// The kernel that carries out one group's calls on one communicator. Each rank sends its input
// straight to all who need it.
class NcclKernel {
 public:
  NcclKernel(std::shared_ptr<Communicator> communicator, const std::vector<Call>& calls);

  // Does what it can without waiting. Returns whether the kernel has ended.
  bool Step();

 private:
  struct Message {
    int peer = 0;
    bool outgoing = false;
    Signature header = {};
    std::vector<std::byte> received = {};
    size_t moved = 0;  // Of the header and then the payload.
    bool done = false;
  };
  struct Task {
    Call call;
    std::vector<Message> messages = {};
    bool corrupt = false;
    bool done = false;
  };

  Channel& ChannelOf(const Call& call, const Message& message) const;
  bool Send(const Call& call, Message& message) const;
  bool Receive(Task& task, Message& message) const;
  using ChannelEnd = std::pair<const Channel*, bool>;  // A rank has both ends of its own channel.
  void Advance(Task& task, std::set<ChannelEnd>& busy) const;
  void WriteOutput(const Task& task) const;

  std::shared_ptr<Communicator> communicator_;
  std::shared_ptr<int> token_;
  std::vector<Task> tasks_;
};

}  // namespace simulated_gpu
