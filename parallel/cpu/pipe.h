#pragma once

#include <cstddef>
#include <cstdint>

#include "parallel/call/signature.h"

namespace rankwise::internal {

// One side of a message between two members.
struct Transfer {
  int peer;
  bool sending;
  std::byte* data;  // Only read when sending.
  int64_t bytes;
  // A user's Send or Recv, which the peer's must match. Null within a collective, where the members
  // have agreed already.
  const CallData* call = nullptr;
  uint32_t number = 0;       // Among the user's transfers in this direction.
  bool alone = false;        // This rank has no other to work on.
  Transfer* next = nullptr;  // In its pipe.
  uint64_t owner = 0;        // For the lane's own use.
  bool done = false;
};

// Carries messages in one direction between this rank and one peer, one at a time.
class Pipe {
 public:
  enum class Progress : uint8_t { kNone, kSome, kDone, kMismatch };

  virtual ~Pipe() = default;

  virtual void Start(const Transfer& transfer) = 0;
  // Does what it can without waiting.
  virtual Progress Advance(const Transfer& transfer) = 0;
  // After kMismatch, the peer's side of the transfer.
  virtual CallRecord PeerCall() const = 0;
  // Whether the peer no longer reads this rank's memory.
  virtual bool PeerIsDone() const = 0;

  // Gives up the current transfer. Returns whether the pipe has let go of its buffer; if it has
  // not, this may be asked again.
  virtual bool Cancel() = 0;
};

}  // namespace rankwise::internal
