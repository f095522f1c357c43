#include "rankwise/runtime/trace_range.h"

#include "context/switches.h"
#include "runtime/observe/tracer.h"
#include "runtime/target.h"

namespace rankwise {
namespace {

namespace trace = internal::trace;

std::unique_ptr<trace::Span> Open(std::string_view name, std::optional<Stream> stream) {
  if (!internal::Observed() || !trace::IsTaking()) return nullptr;
  if (stream && internal::TargetLocation() == Location::kCpu) stream.reset();
  return std::make_unique<trace::Span>(
      trace::Event{trace::Level::kTraining, "range", std::string(name)}, stream);
}

}  // namespace

TraceRange::TraceRange(std::string_view name) : span_(Open(name, std::nullopt)) {}

TraceRange::TraceRange(std::string_view name, Stream stream) : span_(Open(name, stream)) {}

TraceRange::~TraceRange() = default;

}  // namespace rankwise
