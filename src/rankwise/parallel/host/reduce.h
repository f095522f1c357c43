#pragma once

#include <cstddef>
#include <span>

#include "rankwise/parallel/collective.h"

namespace rankwise::internal {

// Reduces `bytes` of each source, in their order, and writes the result to every destination.
// A destination may be one of the sources.
void ReduceOnHost(const Reduction& reduction, std::span<const std::byte* const> sources,
                  std::span<std::byte* const> destinations, int64_t bytes);

}  // namespace rankwise::internal
