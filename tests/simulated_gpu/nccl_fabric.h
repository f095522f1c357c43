#pragma once

#include <nccl.h>
#include <sys/types.h>

#include <span>

#include "tests/simulated_gpu/engine.h"

// The memory that a communicator's processes share. It has no name in any file system, so it goes
// with the last of them, however they end. All of it starts as zeros.
namespace simulated_gpu {

inline constexpr int kMaxRanks = 64;

// A queue of bytes from one rank to another.
struct Channel {
  // Both return how many bytes they could move.
  size_t Write(std::span<const std::byte> bytes);
  size_t Read(std::span<std::byte> bytes);

  std::atomic<uint64_t> written;
  std::atomic<uint64_t> read;
  std::atomic<bool> sender_connected;
  std::atomic<bool> receiver_connected;
  std::byte ring[1 << 16];
};

// What a rank passed to ncclCommSplit, and a fabric for the new communicator in case it leads it.
struct SplitRequest {
  int color;
  int key;
  ncclUniqueId id;
};

struct Member {
  std::atomic<pid_t> process;
  uint64_t host;
  int slot;  // Of its GPU.
  int ranks;
  std::atomic<bool> joined;  // Publishes the fields above.
  std::atomic<bool> left;
  std::atomic<unsigned> algorithms;  // A bit for each that it has begun to connect.
  // Two are enough, since no rank ends a split before all have read the one before.
  SplitRequest split_requests[2];
  std::atomic<int> splits;  // Publishes the request.
  Bell bell;
};

struct Fabric {
  Member members[kMaxRanks];
  Channel collective[kMaxRanks][kMaxRanks];  // By sender, then receiver.
  Channel point_to_point[kMaxRanks][kMaxRanks];
};

// Failures throw ncclSystemError. Others can attach until the id's creator closes it.
ncclUniqueId CreateFabric();
std::shared_ptr<Fabric> AttachFabric(const ncclUniqueId& id);
void CloseFabricIfCreator(const ncclUniqueId& id);

}  // namespace simulated_gpu
