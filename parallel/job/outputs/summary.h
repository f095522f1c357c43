#pragma once

#include <map>
#include <string>

#include "rankwise/parallel/device_manager.h"
#include "runtime/observe/tracer.h"

// What only a comparison of the ranks' profiles shows.
namespace rankwise::internal {

struct RankProfile {
  double elapsed = 0;  // In seconds.
  int64_t dropped_events = 0;
  std::map<std::string, trace::Tally> tallies = {};
};

// A few indented lines: where the time went, and which rank the others wait for.
std::string Summarize(const DeviceManager& devices, const std::map<int, RankProfile>& profiles);

// Adds the summary, and the waiting within each collective on the GPU.
void CompleteTimeline(const trace::TraceFile& file, const std::map<int, RankProfile>& profiles,
                      const std::string& summary);

}  // namespace rankwise::internal
