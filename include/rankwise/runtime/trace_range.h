#pragma once

#include <memory>
#include <string_view>

#include "rankwise/api.h"
#include "rankwise/runtime/stream.h"

namespace rankwise {
namespace internal::trace {
class Span;
}

// Names a stretch of the program in the timeline and for Nsight, until it is destroyed, which must
// be on the same thread. Unless enable_profiling is on, it does nothing.
class RANKWISE_API TraceRange {
 public:
  explicit TraceRange(std::string_view name);
  // If the target is the GPU, also times what is enqueued on `stream` meanwhile.
  TraceRange(std::string_view name, Stream stream);
  ~TraceRange();
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;

 private:
  std::unique_ptr<internal::trace::Span> span_;
};

}  // namespace rankwise
