#pragma once

#include <atomic>
#include <cstdint>

// Whether anything observes this process's calls, in one word that every call can afford to read.
namespace rankwise::internal {

enum Switch : uint32_t {
  kUnreadSwitch = 1,  // The environment may still turn the others on.
  kDumpSwitch = 2,
  kProfilingSwitch = 4,
  kRecordingUnit = 8,  // The bits from here up count the threads that are recording a step.
};

extern std::atomic<uint32_t> switches;

inline bool Observed() { return switches.load(std::memory_order_relaxed) != 0; }

// Always false in the forked child of a process that has had one on: its files are its parent's.
bool IsOn(Switch which);

}  // namespace rankwise::internal
