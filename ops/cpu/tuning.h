#pragma once

#include <cstdint>

namespace rankwise::internal::cpu {

inline constexpr int64_t kCacheLine = 64;

// The least output worth waking a thread for, in loops that only move memory.
inline constexpr int64_t kBytesPerThread = int64_t{1} << 20;

// A loop that touches this much would only sweep the cache, so it stores past it, which saves
// reading each line of the output before writing it.
inline constexpr int64_t kBeyondCacheBytes = int64_t{32} << 20;

// The bytes from `pointer` to the start of a cache line.
inline int64_t BytesToLine(const void* pointer) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(pointer) % kCacheLine);
}

}  // namespace rankwise::internal::cpu
