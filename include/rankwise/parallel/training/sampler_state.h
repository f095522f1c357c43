#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "rankwise/api.h"

namespace rankwise {

// All that a DistributedSampler needs in order to go on. It says nothing of ranks or batches.
struct RANKWISE_API SamplerState {
  // Of the JSON, and of the order that these fields stand for.
  static constexpr int kVersion = 1;

  int64_t epoch = 0;
  int64_t items = 0;
  int64_t position = 0;  // How many items of the epoch's order have been used.
  uint64_t seed = 0;
  bool shuffle = true;

  bool operator==(const SamplerState&) const = default;

  std::string ToJson() const;
  // Throws a ValueError for text that is damaged or of another version.
  static SamplerState FromJson(std::string_view text);
};

}  // namespace rankwise
