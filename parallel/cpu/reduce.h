#pragma once

#include <cstddef>
#include <span>

#include "parallel/call/collective.h"

namespace rankwise::internal {

inline constexpr int64_t kReduceBlockBytes = 4096;  // Stays in the first-level cache.

// Reduces `bytes` of two or more sources, in their order, and writes the result to every
// destination. A destination may be one of the sources. The last `streamed` of them are written
// past the cache.
void ReduceOnCpu(const Reduction& reduction, std::span<const std::byte* const> sources,
                 std::span<std::byte* const> destinations, int64_t bytes, size_t streamed = 0);

}  // namespace rankwise::internal
