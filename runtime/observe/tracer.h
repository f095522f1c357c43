#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/gpu_tools.h"
#include "runtime/observe/trace_file.h"

// This process's part of the timeline. A thread adds the events to the file several times a second,
// so that little is lost however the process ends.
namespace rankwise::internal::trace {

// Whose timeline it is.
struct Identity {
  std::string file_name;
  int rank = 0;
  int ranks = 1;
  std::string label;
  Clock::time_point origin;  // When, by this host's clock, the timeline's time is 0.
};
std::string NewFileName();

// The time in one group's calls. On the GPU, `waiting` is left at 0: only a comparison of the
// members' calls tells waiting from moving.
struct Tally {
  int64_t begun = 0;
  double busy = 0;  // In seconds, like the next.
  double waiting = 0;
};
// A tally's key begins with one of these.
inline constexpr char kCpuTally = 'C';
inline constexpr char kGpuTally = 'G';
// Follows the location in the tally of a replayed graph, which holds compute as well as
// collectives.
inline constexpr std::string_view kReplayTally = "replay of ";

// What a timeline leaves when it ends.
struct Outcome {
  std::filesystem::path path;
  std::unique_ptr<TraceFile> file;
  Seconds elapsed;
  int64_t dropped_events;
  std::map<std::string, Tally> tallies;
};

// A Job brackets its timeline with these. A process that runs alone needs no Job to have one.
void Begin(Identity identity);
// Waits up to `patience` for the GPU. Nothing if profiling was never on.
std::optional<Outcome> End(Seconds patience);

// Whether events are being taken. The first time that they are, it creates the file, or throws.
bool IsTaking();

enum class Level : uint8_t { kTask, kTraining };

struct Event {
  Level level;
  std::string_view category;  // A literal.
  std::string name;
  std::string args = {};   // The members of a JSON object.
  std::string tally = {};  // For a collective, the same key on all members.
  bool meets_all = false;  // All members make the call, in the same order.
};

inline constexpr std::string_view kWaitingName = "waiting for peers";
inline constexpr std::string_view kMovingName = "moving data";
inline constexpr std::string_view kMeetingKey = "meeting";

// A slice of the calling thread's row and an NVTX range, from construction to destruction. Given a
// stream, it is also a slice of that stream's row, from the GPU's own times.
class Span {
 public:
  Span(Event event, std::optional<Stream> stream);
  ~Span();
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  // Where a collective on the CPU notes when its last peer came.
  Clock::time_point* arrival() { return &arrival_; }

 private:
  Event event_;
  std::optional<Stream> stream_;
  std::unique_ptr<gpu::Moment> gpu_start_;
  int exceptions_ = std::uncaught_exceptions();
  Clock::time_point start_;
  Clock::time_point arrival_;
};

// A line of the file. Times are in microseconds.
std::string SliceLine(int process, int row, std::string_view category, std::string_view name,
                      double start, double duration, std::string_view args);

}  // namespace rankwise::internal::trace
