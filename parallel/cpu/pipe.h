#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "parallel/call/signature.h"

namespace rankwise::internal {

// Two members have a pipe in each direction on each track. Only a Matcher uses the last two.
enum class Track : uint8_t { kInOrder, kTagged, kNotes };
inline constexpr int kTracks = 3;

// One side of a message between two members.
struct Transfer {
  int peer;
  bool sending;
  std::byte* data;  // Only read when sending.
  int64_t bytes;
  // A user's Send or Recv, which the peer's must match. Null within a collective, where the members
  // have agreed already.
  const CallData* call = nullptr;
  Track track = Track::kInOrder;
  // Among the user's transfers on this track in this direction. It has none until it is started.
  std::optional<uint32_t> number = std::nullopt;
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
  // For a receiving end with no transfer: whether the peer has started a user's send.
  virtual bool PeerHasStarted() = 0;
  // After kMismatch, the peer's side of the transfer.
  virtual CallRecord PeerCall() const = 0;
  // Whether the peer no longer reads this rank's memory.
  virtual bool PeerIsDone() const = 0;

  // Gives up the current transfer. Returns whether the pipe has let go of its buffer; if it has
  // not, this may be asked again.
  virtual bool Cancel() = 0;
};

}  // namespace rankwise::internal
