#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "parallel/transport/socket/frames.h"

namespace rankwise::internal::sockets {

struct Outgoing {
  // Copies what is still to be sent, so that the sender's memory is free.
  void Keep();

  FrameHeader::Kind kind = FrameHeader::kLastPart;
  int tag = 0;
  std::span<const std::byte> rest;
  bool done = false;
  std::string kept = {};
};

// Cuts the messages for one peer into frames. It does no I/O, and its owner locks it.
class Outbox {
 public:
  std::shared_ptr<Outgoing> Add(int tag, std::span<const std::byte> bytes);
  // Cuts off what does not fit in a frame.
  void AddNotice(std::string_view notice);

  bool empty() const { return !current_ && messages_.empty() && notices_.empty(); }

  // What to write next: the rest of a frame's header, and of its bytes. It must not be empty.
  std::array<std::span<const std::byte>, 2> Next();
  void NoteWritten(size_t bytes);

 private:
  using Queue = std::deque<std::shared_ptr<Outgoing>>;

  Queue messages_;
  Queue notices_;
  Queue* current_ = nullptr;  // The queue whose first entry has a frame under way.
  FrameHeader header_ = {};
  size_t header_left_ = 0;
  size_t body_left_ = 0;
};

}  // namespace rankwise::internal::sockets
