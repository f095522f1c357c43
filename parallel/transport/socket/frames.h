#pragma once

#include <cstdint>

// What a connection carries once its handshake is over: frames, each a header and then its bytes.
// The frames of one message follow each other, except that notices may come between them.
namespace rankwise::internal::sockets {

// This also bounds how long a notice waits behind data. A notice is a single frame.
inline constexpr int64_t kMaxFrameBytes = 1 << 20;

struct FrameHeader {
  enum Kind : uint32_t { kPart = 1, kLastPart, kNotice };  // NOLINT(performance-enum-size)

  uint32_t kind;
  int32_t tag;
  uint32_t bytes;
};

}  // namespace rankwise::internal::sockets
