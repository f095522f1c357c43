#include "runtime/observe/tracer.h"

#include <fmt/compile.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <ctime>
#include <deque>
#include <list>
#include <set>
#include <thread>

#include "context/context_internal.h"
#include "context/launcher.h"
#include "context/log.h"
#include "context/mutex.h"
#include "context/output_options.h"
#include "context/switches.h"
#include "runtime/start_thread.h"

namespace rankwise::internal::trace {
namespace {

constexpr size_t kBlockBytes = 256 << 10;
constexpr size_t kMaxHeldBytes = 4 * kBlockBytes;
constexpr size_t kMaxGpuSpans = 65536;
constexpr size_t kMaxTallies = 4096;
constexpr int kMaxRows = 1000;
constexpr Seconds kTick(0.2);

struct GpuSpan {
  Event event;
  int row;
  Clock::time_point issued;
  std::unique_ptr<gpu::Moment> start;
  std::unique_ptr<gpu::Moment> end;
};

// One timeline, from its first event to its end.
class Timeline {
 public:
  Timeline(Identity identity, const ProfilingOptions& options)
      : identity_(std::move(identity)), max_bytes_(options.max_bytes) {
    CreateFolder(options.result_path);
    path_ =
        (std::filesystem::absolute(options.result_path) / identity_.file_name).lexically_normal();
    file_ = std::make_unique<TraceFile>(path_, identity_.rank);
    Describe(0, "process_name", "name", JsonString(identity_.label));
    Describe(0, "process_sort_index", "sort_index", std::to_string(identity_.rank));
    try {
      thread_ = StartThread("rankwise-trace", [this] { Work(); });
    } catch (const RuntimeError& error) {
      // A thread that fills a block writes it, and End() writes the rest.
      Log(fmt::format("{}. The timeline of rank {} is written less often", error.what(),
                      identity_.rank));
    }
  }

  void AddHostSpan(const Event& event, bool shown, Clock::time_point start,
                   std::optional<Clock::time_point> arrival, Clock::time_point end) {
    Lock lock(mutex_);
    if (arrival) Count(event, end - start, *arrival - start);
    if (!shown) return;
    const int row = RowOfThread();
    AddSlice(row, event.category, event.name, start, end, event.args);
    if (arrival && *arrival > start) AddSlice(row, "wait", kWaitingName, start, *arrival, "");
    if (arrival && *arrival < end) AddSlice(row, "move", kMovingName, *arrival, end, "");
    const bool full = lines_.size() >= kBlockBytes;
    lock.unlock();
    if (full) Flush(Seconds(0.02));
  }

  void AddGpuSpan(GpuSpan span, bool shown, Stream stream) {
    const Lock lock(mutex_);
    if (Tally* tally = span.event.meets_all ? TallyOf(span.event) : nullptr) {
      span.event.args +=
          fmt::format(R"({}"{}":{})", span.event.args.empty() ? "" : ",", kMeetingKey,
                      JsonString(fmt::format("{} {}", span.event.tally, tally->begun++)));
    }
    if (gpu_spans_.size() == kMaxGpuSpans) {
      ++dropped_;
      return;
    }
    span.row = shown ? RowOf(stream) : -1;
    gpu_spans_.push_back(std::move(span));
  }

  Outcome End(Seconds patience) {
    {
      const Lock lock(mutex_);
      ending_ = true;
    }
    bell_.notify_all();
    if (thread_.joinable()) thread_.join();
    const Clock::time_point start = Clock::now();
    for (Backoff backoff(Backoff::Style::kSleep);
         !ReadGpuTimes() && Clock::now() - start < patience;) {
      backoff.Pause();
    }
    {
      const Lock lock(mutex_);
      std::set<int> rows;  // On each, the first unfinished span is what holds up the rest.
      for (const GpuSpan& span : std::exchange(gpu_spans_, {})) {
        if (span.row < 0 || !rows.insert(span.row).second) continue;
        AddSlice(span.row, span.event.category, span.event.name,
                 std::max(span.issued, row_ends_[span.row]), Clock::now(), R"("unfinished":true)");
      }
    }
    max_bytes_ = INT64_MAX;  // How the job ended is worth more than the limit.
    Flush(Seconds(2));
    const Lock writing(file_mutex_);
    const Lock lock(mutex_);
    for (const std::string& block : held_) dropped_ += std::ranges::count(block, '\n');
    return {path_, std::move(file_), Clock::now() - opened_, dropped_, std::move(tallies_)};
  }

 private:
  void Work() {
    const int ticks_per_flush = std::max(1, identity_.ranks / 16);  // All take turns at one file.
    Lock lock(mutex_);
    for (int64_t tick = 1;
         !bell_.wait_for(lock, kTick, [&]() RW_REQUIRES(mutex_) { return ending_; }); ++tick) {
      lock.unlock();
      try {
        ReadGpuTimes();
        if (tick % ticks_per_flush == 0) Flush(kTick);
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only events are lost.
      }
      lock.lock();
    }
  }

  int process() const { return ProcessOf(identity_.rank); }
  // Viewers want the ids of rows to differ between processes too.
  int IdOf(int row) const { return process() * kMaxRows + row; }

  void Describe(int row, std::string_view what, std::string_view key, std::string_view value)
      RW_REQUIRES(mutex_) {
    descriptions_ += fmt::format(R"(,{{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"{}":{}}}}})"
                                 "\n",
                                 what, process(), IdOf(row), key, value);
  }

  template <class Key, class Name>
  int FindRow(std::map<Key, int>& rows, Key key, const Name& name) RW_REQUIRES(mutex_) {
    if (const auto known = rows.find(key); known != rows.end()) return known->second;
    if (row_count_ == kMaxRows) return kMaxRows - 1;
    Describe(row_count_, "thread_name", "name", JsonString(name()));
    return rows[key] = row_count_++;
  }

  int RowOfThread() RW_REQUIRES(mutex_) {
    thread_local const pid_t thread = gettid();
    return FindRow(thread_rows_, thread, [] {
      char name[16] = {};
      pthread_getname_np(pthread_self(), name, sizeof(name));
      return thread == getpid() ? "main thread" : fmt::format("thread {} ({})", thread, name);
    });
  }

  int RowOf(Stream stream) RW_REQUIRES(mutex_) {
    const size_t number = stream_rows_.size() + 1;
    return FindRow(stream_rows_, stream.handle(), [&] {
      return stream == Stream() ? "GPU default stream" : fmt::format("GPU stream {}", number);
    });
  }

  Tally* TallyOf(const Event& event) RW_REQUIRES(mutex_) {
    const bool has_room = tallies_.size() < kMaxTallies || tallies_.contains(event.tally);
    return has_room && !event.tally.empty() ? &tallies_[event.tally] : nullptr;
  }

  void Count(const Event& event, Seconds busy, Seconds waiting) RW_REQUIRES(mutex_) {
    if (Tally* tally = TallyOf(event)) {
      tally->busy += busy.count();
      tally->waiting += waiting.count();
    }
  }

  void AddSlice(int row, std::string_view category, std::string_view name, Clock::time_point start,
                Clock::time_point end, std::string_view args) RW_REQUIRES(mutex_) {
    using Microseconds = std::chrono::duration<double, std::micro>;
    start = std::max(start, identity_.origin);
    lines_ += SliceLine(process(), IdOf(row), category, name,
                        Microseconds(start - identity_.origin).count(),
                        Microseconds(std::max(end, start) - start).count(), args);
  }

  // Returns whether the GPU has finished every span.
  bool ReadGpuTimes() {
    Lock lock(mutex_);
    std::list<GpuSpan> spans = std::exchange(gpu_spans_, {});
    lock.unlock();
    spans.remove_if([&](const GpuSpan& span) {
      try {
        if (!span.end->Reached()) return false;
        const Clock::time_point start = span.start->Time();
        const Clock::time_point end = span.end->Time();
        const Lock adding(mutex_);
        Count(span.event, end - start, {});
        if (span.row >= 0) AddGpuSlice(span, start, end);
      } catch (const Error&) {  // CUDA has failed, which the program's own calls report.
        const Lock adding(mutex_);
        ++dropped_;
      }
      return true;
    });
    lock.lock();
    gpu_spans_.splice(gpu_spans_.begin(), spans);
    while (gpu_spans_.size() > kMaxGpuSpans) {
      gpu_spans_.pop_back();
      ++dropped_;
    }
    return gpu_spans_.empty();
  }

  // Spans come in the order of their ends. Rounding must not make neighbours overlap.
  void AddGpuSlice(const GpuSpan& span, Clock::time_point start, Clock::time_point end)
      RW_REQUIRES(mutex_) {
    Clock::time_point& row_end = row_ends_[span.row];
    if (span.event.level == Level::kTask) start = std::max(start, row_end);
    row_end = std::max({end, start, row_end});
    AddSlice(span.row, span.event.category, span.event.name, start, row_end, span.event.args);
  }

  // What the file cannot take is held, the oldest giving way to the latest.
  void Flush(Seconds patience) {
    const Lock writing(file_mutex_);
    Lock lock(mutex_);
    held_descriptions_ += std::exchange(descriptions_, {});
    if (!lines_.empty()) {
      held_bytes_ += held_.emplace_back(std::exchange(lines_, {})).size();
    }
    lock.unlock();
    const auto take_oldest = [&]() RW_REQUIRES(file_mutex_) {
      held_bytes_ -= held_.front().size();
      held_.pop_front();
    };
    try {
      const bool described =
          file_ && !broken_ && file_->Append(held_descriptions_, INT64_MAX, patience);
      if (described) held_descriptions_.clear();
      while (described && !held_.empty() && file_->Append(held_.front(), max_bytes_, patience)) {
        take_oldest();
      }
    } catch (const std::exception& error) {
      Log(fmt::format("{}; the timeline of rank {} ends here", error.what(), identity_.rank));
      broken_ = true;
    }
    while (held_bytes_ > kMaxHeldBytes && held_.size() > 1) {
      const Lock counting(mutex_);
      dropped_ += std::ranges::count(held_.front(), '\n');
      take_oldest();
    }
  }

  const Identity identity_;
  const Clock::time_point opened_ = Clock::now();
  std::filesystem::path path_;
  std::atomic<int64_t> max_bytes_;

  Mutex file_mutex_;  // This is taken before mutex_.
  std::unique_ptr<TraceFile> file_ RW_GUARDED_BY(file_mutex_);
  std::string held_descriptions_ RW_GUARDED_BY(file_mutex_);
  std::deque<std::string> held_ RW_GUARDED_BY(file_mutex_);
  size_t held_bytes_ RW_GUARDED_BY(file_mutex_) = 0;
  bool broken_ RW_GUARDED_BY(file_mutex_) = false;

  Mutex mutex_;
  std::string descriptions_ RW_GUARDED_BY(mutex_);
  std::string lines_ RW_GUARDED_BY(mutex_);
  std::list<GpuSpan> gpu_spans_ RW_GUARDED_BY(mutex_);
  std::map<std::string, Tally> tallies_ RW_GUARDED_BY(mutex_);
  std::map<pid_t, int> thread_rows_ RW_GUARDED_BY(mutex_);
  std::map<CUstream_st*, int> stream_rows_ RW_GUARDED_BY(mutex_);
  std::map<int, Clock::time_point> row_ends_ RW_GUARDED_BY(mutex_);
  int row_count_ RW_GUARDED_BY(mutex_) = 0;
  int64_t dropped_ RW_GUARDED_BY(mutex_) = 0;
  bool ending_ RW_GUARDED_BY(mutex_) = false;
  std::condition_variable bell_;
  std::thread thread_;
};

// An uncaught exception unwinds nothing, and std::terminate's handler then calls End() on the same
// thread. Work that can fail therefore holds neither `mutex` nor a timeline's locks, or catches.
struct Tracer {
  Mutex opening_mutex;  // Lets one thread at a time open a timeline. End() never takes it.
  Mutex mutex;
  std::shared_ptr<const Identity> job RW_GUARDED_BY(mutex);
  std::shared_ptr<Timeline> timeline RW_GUARDED_BY(mutex);
  uint64_t endings RW_GUARDED_BY(mutex) = 0;  // Counts the calls of End().
  std::shared_ptr<const ProfilingOptions> options RW_GUARDED_BY(mutex);  // IsTaking() sets it.
  std::atomic<uint64_t> version = 0;  // The options were read from this version of the context.
  std::atomic<pid_t> process = 0;     // That of the timeline's thread.

  bool Shows(Level level) const RW_REQUIRES(mutex) {
    return level == Level::kTask ? options->task_trace : options->training_trace;
  }

  void ReadOptions() {
    const uint64_t current = ContextVersion();
    if (version >= current) return;
    auto latest =
        std::make_shared<ProfilingOptions>("profiling_options", GetContext().profiling_options);
    const Lock lock(mutex);
    if (version >= current) return;
    options = std::move(latest);
    version = current;
  }
};

Tracer& TheTracer() {
  static Tracer& tracer = *new Tracer;
  return tracer;
}

// A Job ends its own timeline, in an exit handler of its own if need be.
void EndAtExit() {
  Tracer& tracer = TheTracer();
  if (tracer.process != getpid()) return;
  if (const Lock lock(tracer.mutex); tracer.job) return;
  if (const std::optional<Outcome> outcome = End(Seconds(5))) {
    Log(Message("the timeline is in {}", outcome->path.string()));
  }
}

// Returns whether there is a timeline now.
bool OpenTimeline(Tracer& tracer) {
  static const bool alone = !FindLauncher() || FindLauncher()->size == 1;
  const Lock opening(tracer.opening_mutex);
  Lock lock(tracer.mutex);
  if (tracer.timeline) return true;
  // Outside its Job, one rank of several has no timeline to add to.
  if (!tracer.job && !alone) return false;
  const std::shared_ptr<const Identity> job = tracer.job;
  const std::shared_ptr<const ProfilingOptions> options = tracer.options;
  const uint64_t endings = tracer.endings;
  lock.unlock();

  const auto timeline = std::make_shared<Timeline>(
      job ? *job : Identity{NewFileName(), 0, 1, "rank 0 on " + HostName(), Clock::now()},
      *options);
  if (tracer.process.exchange(getpid()) == 0) std::atexit(EndAtExit);

  lock.lock();
  const bool wanted = tracer.endings == endings;  // Another thread may have called End() meanwhile.
  if (wanted) tracer.timeline = timeline;
  lock.unlock();
  if (!wanted) timeline->End({});
  return wanted;
}

}  // namespace

std::string SliceLine(int process, int row, std::string_view category, std::string_view name,
                      double start, double duration, std::string_view args) {
  const int64_t from = std::llround(start * 1000);
  const int64_t length = std::llround(duration * 1000);
  return fmt::format(FMT_COMPILE(R"(,{{"ph":"X","pid":{},"tid":{},"ts":{}.{:03},"dur":{}.{:03},)"
                                 R"("cat":"{}","name":{},"args":{{{}}}}})"
                                 "\n"),
                     process, row, from / 1000, from % 1000, length / 1000, length % 1000, category,
                     JsonString(name), args);
}

std::string NewFileName() {
  static std::atomic<int> count = 0;
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  char date[32] = {};
  std::strftime(date, sizeof(date), "%Y%m%d-%H%M%S", gmtime_r(&now, &parts));
  const int number = ++count;
  return fmt::format("rankwise-{}-{}{}.trace.json", date, getpid(),
                     number == 1 ? "" : fmt::format("-{}", number));
}

void Begin(Identity identity) {
  if (identity.ranks > 1) End({});
  auto job = std::make_shared<Identity>(std::move(identity));
  Tracer& tracer = TheTracer();
  const Lock lock(tracer.mutex);
  tracer.job = std::move(job);
}

std::optional<Outcome> End(Seconds patience) {
  Tracer& tracer = TheTracer();
  Lock lock(tracer.mutex);
  const std::shared_ptr<Timeline> timeline = std::exchange(tracer.timeline, nullptr);
  tracer.job.reset();
  ++tracer.endings;
  lock.unlock();
  if (!timeline) return std::nullopt;
  return timeline->End(patience);
}

bool IsTaking() {
  if (!IsOn(kProfilingSwitch)) return false;
  Tracer& tracer = TheTracer();
  tracer.ReadOptions();
  if (const Lock lock(tracer.mutex); tracer.timeline) return true;
  return OpenTimeline(tracer);
}

Span::Span(Event event, std::optional<Stream> stream) : event_(std::move(event)), stream_(stream) {
  if (stream && gpu::CaptureOf(*stream) == 0) {
    gpu_start_ = gpu::Moment::Record(*stream);
    // Exit handlers run in reverse, and this one must come before CUDA's.
    [[maybe_unused]] static const int registered = std::atexit(EndAtExit);
  }
  gpu::PushRange(event_.name);
  arrival_ = start_ = Clock::now();
}

Span::~Span() {
  const Clock::time_point end = Clock::now();
  gpu::PopRange();
  Tracer& tracer = TheTracer();
  if (!IsOn(kProfilingSwitch) && tracer.process != getpid()) return;  // A forked child.
  Lock lock(tracer.mutex);
  const std::shared_ptr<Timeline> timeline = tracer.timeline;
  const bool shown = timeline && tracer.Shows(event_.level);
  lock.unlock();
  if (!timeline) return;
  const bool failed = std::uncaught_exceptions() > exceptions_;
  if (failed) event_.args += event_.args.empty() ? R"("failed":true)" : R"(,"failed":true)";
  std::optional<Clock::time_point> arrival;
  if (!stream_ && !event_.tally.empty()) arrival = failed ? end : arrival_;
  std::unique_ptr<gpu::Moment> gpu_end;
  try {
    if (gpu_start_ && gpu::CaptureOf(*stream_) == 0) gpu_end = gpu::Moment::Record(*stream_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the program's own calls report it.
  }
  try {
    timeline->AddHostSpan(event_, shown, start_, arrival, end);
    if (!gpu_end) return;
    timeline->AddGpuSpan({std::move(event_), 0, start_, std::move(gpu_start_), std::move(gpu_end)},
                         shown, *stream_);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only this event is lost.
  }
}

}  // namespace rankwise::internal::trace
