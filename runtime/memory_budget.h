#pragma once

#include <cstdint>

#include "rankwise/runtime/tensor_view.h"

namespace rankwise::internal {

// Counts an allocation for as long as it lives. Throws if it would take the tensors on the
// context's target past variable_memory_max_size.
class MemoryCharge {
 public:
  MemoryCharge(Location location, int64_t bytes);
  ~MemoryCharge();
  MemoryCharge(const MemoryCharge&) = delete;
  MemoryCharge& operator=(const MemoryCharge&) = delete;

 private:
  Location location_;
  int64_t bytes_;
};

}  // namespace rankwise::internal
