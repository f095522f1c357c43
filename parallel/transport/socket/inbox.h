#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "parallel/transport/socket/frames.h"

namespace rankwise::internal::sockets {

// A message and its receive, of which either may come first.
struct Incoming {
  enum class Goes : uint8_t { kToStash, kToMemory, kNowhere };

  int tag = 0;
  Goes goes = Goes::kToStash;
  std::span<std::byte> memory = {};
  std::string stash = {};
  size_t bytes = 0;  // So far. Beyond the memory's size, they are dropped.
  bool done = false;
};

// Reads the frames from one peer, and matches its messages with receives. It does no I/O, and its
// owner locks it.
class Inbox {
 public:
  // What all inboxes of a transport have in common.
  struct Shared {
    std::set<int> discarded_tags;  // Messages with these are dropped, unless a receive is waiting.
    std::vector<std::string> notices;
  };

  explicit Inbox(Shared& shared) : shared_(shared) {}

  std::shared_ptr<Incoming> Receive(int tag, std::span<std::byte> memory);
  // Afterwards nothing is written to its memory.
  void Cancel(const std::shared_ptr<Incoming>& receive);
  void DropStashed(int tag);

  // Whether a receive is unfinished.
  bool IsAwaited() const;

  // Where the next bytes may be put directly, which spares a copy. It may be empty.
  std::span<std::byte> Destination() const;
  void NotePlaced(size_t bytes);

  // Takes the next bytes. Returns false if they break the format, and must then not be used again.
  bool Read(std::span<const std::byte> bytes);

 private:
  using ByTag = std::multimap<int, std::shared_ptr<Incoming>>;  // Each tag's are in order.

  static std::shared_ptr<Incoming> TakeFirst(ByTag& messages, int tag);
  static void Append(Incoming& message, std::span<const std::byte> bytes);
  bool BeginFrame();
  void EndFrame();

  Shared& shared_;
  ByTag receives_;                     // Whose messages have not begun.
  ByTag stashed_;                      // Messages that have no receive yet.
  std::shared_ptr<Incoming> message_;  // The one that is under way.
  std::string notice_;
  FrameHeader header_ = {};
  size_t header_bytes_ = 0;
  size_t body_left_ = 0;
};

}  // namespace rankwise::internal::sockets
