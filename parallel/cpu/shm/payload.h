#pragma once

#include <algorithm>
#include <span>

#include "parallel/cpu/shm/choices.h"

// The bytes that follow a Counter and one word, and start in the cache line that peers poll.
namespace rankwise::internal {

inline constexpr int64_t kBytesInPolledLine = 48;

// The polled line is written last, or each poll would take it away again.
inline void WritePayload(std::byte* to, std::span<const std::byte> payload, Stager& stager) {
  const int64_t head = std::min(std::ssize(payload), kBytesInPolledLine);
  stager.Write(to + head, payload.data() + head, std::ssize(payload) - head);
  CopyBytes(to, payload.data(), head);
}

// With each poll, so that a short payload's other lines travel with the polled one, not after it.
inline void PrefetchPayload(const std::byte* payload, int64_t bytes) {
  constexpr int64_t kShort = 256;
  for (int64_t at = kBytesInPolledLine; at < bytes && bytes <= kShort; at += 64) {
    __builtin_prefetch(payload + at);
  }
}

}  // namespace rankwise::internal
