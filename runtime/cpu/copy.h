#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace rankwise::internal {

// An output this large leaves the cache before it is read, so fetching its lines first is waste.
inline constexpr int64_t kStreamFromBytes = 8 << 20;

// A vector loop, which beats memcpy's string instruction on lines that another core has touched.
// With `past_cache` the stores bypass the cache, and FinishStreaming() must follow them.
void CopyVectors(std::byte* to, const std::byte* from, int64_t bytes, bool past_cache);
void FinishStreaming();

// A copy that has nothing to do when a call runs in place.
inline void CopyBytes(std::byte* to, const std::byte* from, int64_t bytes,
                      bool past_cache = false) {
  if (bytes <= 0 || to == from) return;
  if (bytes >= 2048) return CopyVectors(to, from, bytes, past_cache);
  std::memcpy(to, from, bytes);
}

}  // namespace rankwise::internal
