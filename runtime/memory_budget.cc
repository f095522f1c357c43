#include "runtime/memory_budget.h"

#include <atomic>
#include <optional>

#include "context/context_internal.h"
#include "context/log.h"
#include "context/option_checks.h"
#include "runtime/target.h"

namespace rankwise::internal {
namespace {

std::atomic<int64_t>& BytesInUse(Location location) {
  static std::atomic<int64_t> bytes[2];
  return bytes[static_cast<int>(location)];
}

std::optional<int64_t> CurrentCap() {
  thread_local uint64_t version = 0;
  thread_local std::optional<int64_t> cap;
  if (const uint64_t current = ContextVersion(); version != current) {
    cap = MemoryCap(GetContext());
    version = current;
  }
  return cap;
}

}  // namespace

MemoryCharge::MemoryCharge(Location location, int64_t bytes) : location_(location), bytes_(bytes) {
  const std::optional<int64_t> cap = CurrentCap();
  const bool capped = cap && location == TargetLocation();
  int64_t in_use = BytesInUse(location).load(std::memory_order_relaxed);
  do {
    if (capped && bytes > *cap - in_use) {
      Throw<RuntimeError>(
          "cannot allocate {} bytes on the {}: {} are in use, and variable_memory_max_size "
          "allows {}",
          bytes, Name(location), in_use, *cap);
    }
  } while (!BytesInUse(location).compare_exchange_weak(in_use, in_use + bytes));
}

MemoryCharge::~MemoryCharge() { BytesInUse(location_) -= bytes_; }

}  // namespace rankwise::internal
