#pragma once

#include <cstdint>
#include <string_view>

// A record of what waits for what, whether or not it had finished by then. stream_graph.py, among
// the Python tests, starts it and reads it.
namespace simulated_gpu::trace {

// This one may be called without the lock.
bool IsOn();

// These do nothing while the trace is off.
void AddOp(uint64_t op, std::string_view label);
void AddEdge(uint64_t op, uint64_t input);

}  // namespace simulated_gpu::trace
