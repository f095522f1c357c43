#include "tests/simulated_gpu/trace.h"

#include <string>

#include "tests/simulated_gpu/engine.h"

namespace simulated_gpu::trace {
namespace {

std::atomic<bool> tracing = false;

struct Record {
  std::string text;
};

}  // namespace

bool IsOn() { return tracing; }

void AddOp(uint64_t op, std::string_view label) {
  if (tracing) The<Record>().text += fmt::format("op {} {}\n", op, label);
}

void AddEdge(uint64_t op, uint64_t input) {
  if (tracing) The<Record>().text += fmt::format("edge {} {}\n", op, input);
}

// These have C linkage for Python's sake.
extern "C" {

void SimulatedGpuStartTrace() {
  const std::lock_guard lock(TheLock());
  The<Record>().text.clear();
  tracing = true;
}

// The text lasts until the next start.
const char* SimulatedGpuStopTrace() {
  const std::lock_guard lock(TheLock());
  tracing = false;
  return The<Record>().text.c_str();
}

}  // extern "C"
}  // namespace simulated_gpu::trace
