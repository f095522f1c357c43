#include "runtime/observe/dumper.h"

#include <unistd.h>

#include <cstdlib>
#include <deque>
#include <map>
#include <thread>

#include "context/context_internal.h"
#include "context/log.h"
#include "context/mutex.h"
#include "context/option_checks.h"
#include "context/option_text.h"
#include "context/output_options.h"
#include "context/switches.h"
#include "rankwise/runtime/npy.h"
#include "rankwise/runtime/step.h"
#include "runtime/files/file.h"
#include "runtime/gpu_tools.h"
#include "runtime/observe/process_rank.h"

namespace rankwise::internal::dump {
namespace {

namespace fs = std::filesystem;

constexpr Seconds kPatienceAtExit(5);

// What a view takes on the disk, at least. Small files count as a block each.
int64_t DiskBytes(const ConstTensorView& view) {
  constexpr int64_t kBlock = 4096;
  constexpr int64_t kHeader = 256;
  const int64_t bytes = view.bytes() * (view.dtype() == DType::kBFloat16 ? 2 : 1);
  return bytes == 0 ? 0 : std::max(kBlock, bytes + kHeader);
}

struct Snapshot {
  std::string path;
  Tensor copy;
  std::unique_ptr<gpu::Moment> made;
};

struct DumpOptions {
  NameSet names;
  StepSet steps;
  std::string root;
  std::string max_size;
  int64_t max_bytes = 0;
};

// No exception may leave a scope that holds `mutex`. An uncaught one unwinds nothing, and
// std::terminate's handler then calls FlushAndReport() on the same thread.
struct Dumper {
  Mutex mutex;
  std::atomic<uint64_t> version = 0;  // The options were read from this version of the context.
  std::shared_ptr<const DumpOptions> options RW_GUARDED_BY(mutex);  // Selects() sets it.
  bool stopped RW_GUARDED_BY(mutex) = false;

  fs::path folder RW_GUARDED_BY(mutex);
  int64_t next_number RW_GUARDED_BY(mutex) = 0;
  int64_t bytes RW_GUARDED_BY(mutex) = 0;
  // The GPU makes each queue's copies in order. The thread is part of the key because
  // cudaStreamPerThread names another stream on each.
  std::map<std::pair<CUstream_st*, std::thread::id>, std::deque<Snapshot>> snapshots
      RW_GUARDED_BY(mutex);
  std::exception_ptr error RW_GUARDED_BY(mutex);

  void ReadOptions() {
    const uint64_t current = ContextVersion();
    if (version >= current) return;
    const Context context = GetContext();
    auto latest = std::make_shared<DumpOptions>(
        DumpOptions{NameSet(context.dump_names), StepSet("dump_steps", context.dump_steps),
                    context.save_dump_path, context.dump_max_size,
                    ParseMemorySize("", context.dump_max_size).value_or(INT64_MAX)});
    const Lock lock(mutex);
    if (version >= current) return;
    options = std::move(latest);
    stopped = false;
    version = current;
  }

  // Counts on from an earlier run's files, so that none is overwritten.
  void OpenFolder() RW_REQUIRES(mutex) try {
    const fs::path wanted = fs::absolute(options->root) / fmt::format("rank{}", ProcessRank());
    if (wanted == folder) return;
    CreateFolder(wanted);
    next_number = bytes = 0;
    for (const fs::directory_entry& entry : fs::directory_iterator(wanted)) {
      const std::string name = entry.path().filename();
      const int64_t number = ParseInteger(name.substr(0, name.find(".step"))).value_or(-1);
      if (number < INT64_MAX) next_number = std::max(next_number, number + 1);
    }
    folder = wanted;
  } catch (const fs::filesystem_error& failure) {
    Throw<IOError>("cannot use \"{}\": {}", options->root, failure.code().message());
  }

  void NoteFailure() RW_REQUIRES(mutex) {
    if (!error && !stopped) error = std::current_exception();
    stopped = true;
  }
};

// Its process, once there is something to flush or report. A forked child has neither.
std::atomic<pid_t> active_in = 0;

Dumper& TheDumper() {
  static Dumper& dumper = *new Dumper;
  return dumper;
}

bool IsActive() { return active_in != 0 && active_in == getpid(); }

void FlushAtExit() { FlushAndReport(kPatienceAtExit); }

}  // namespace

bool Selects(std::string_view name, std::string_view group) {
  if (!IsOn(kDumpSwitch)) return false;
  Dumper& dumper = TheDumper();
  dumper.ReadOptions();
  Lock lock(dumper.mutex);
  const std::shared_ptr<const DumpOptions> options = dumper.options;
  lock.unlock();
  return options->names.Contains(name) || (!group.empty() && options->names.Contains(group));
}

std::optional<std::string> Reserve(std::string_view name, std::string_view group,
                                   const ConstTensorView& input, const ConstTensorView& output) {
  Dumper& dumper = TheDumper();
  const Lock lock(dumper.mutex);
  const int64_t bytes = DiskBytes(input) + DiskBytes(output);
  if (dumper.stopped || bytes == 0 || !dumper.options->steps.Contains(StepNumber()))
    return std::nullopt;
  if (active_in.exchange(getpid()) == 0) std::atexit(FlushAtExit);
  try {
    dumper.OpenFolder();
    if (bytes > dumper.options->max_bytes - dumper.bytes) {
      Log(Message("rank {} stops dumping at step {}: {} would pass dump_max_size, {}",
                  ProcessRank(), StepNumber(), name, dumper.options->max_size));
      dumper.stopped = true;
      return std::nullopt;
    }
    dumper.bytes += bytes;
    return dumper.folder / fmt::format("{:08}.step{}.{}{}{}", dumper.next_number++, StepNumber(),
                                       FileNamePart(name), group.empty() ? "" : ".",
                                       FileNamePart(group));
  } catch (const std::exception&) {
    dumper.NoteFailure();
    return std::nullopt;
  }
}

void Save(const std::string& path, const ConstTensorView& view, Stream stream) {
  if (view.size() == 0) return;
  Dumper& dumper = TheDumper();
  try {
    if (view.location() == Location::kCpu) return SaveNpy(path, view);
    const Tensor copy = Tensor::Empty(view.shape(), view.dtype(),
                                      {.location = Location::kGpu, .stream = gpu::SideStream()});
    Copy(view, copy, stream);
    // Exit handlers run in reverse, and this one must come before CUDA's.
    [[maybe_unused]] static const int registered = std::atexit(FlushAtExit);
    Snapshot snapshot = {path, copy, gpu::Moment::Record(stream)};
    const Lock lock(dumper.mutex);
    dumper.snapshots[{stream.handle(), std::this_thread::get_id()}].push_back(std::move(snapshot));
  } catch (const std::exception&) {
    const Lock lock(dumper.mutex);
    dumper.NoteFailure();
  }
}

void Flush(Seconds patience) {
  if (!IsActive()) return;
  Dumper& dumper = TheDumper();
  const Lock lock(dumper.mutex);
  const auto write = [&](const Snapshot& snapshot) RW_REQUIRES(dumper.mutex) {
    try {
      if (!snapshot.made->Reached()) return false;
      const Tensor& copy = snapshot.copy;
      std::vector<uint64_t> room((copy.bytes() + 7) / 8);
      gpu::ReadFinished(copy, room.data());
      SaveNpy(snapshot.path, {room.data(), copy.dtype(), copy.shape(), Location::kCpu});
    } catch (const std::exception&) {
      dumper.NoteFailure();
    }
    return true;
  };
  const Clock::time_point start = Clock::now();
  for (Backoff backoff(Backoff::Style::kSleep);; backoff.Pause()) {
    for (auto& [source, queue] : dumper.snapshots) {
      while (!queue.empty() && write(queue.front())) queue.pop_front();
    }
    std::erase_if(dumper.snapshots, [](const auto& entry) { return entry.second.empty(); });
    if (dumper.snapshots.empty() || Clock::now() - start >= patience) return;
  }
}

void ThrowIfFailed() {
  if (!IsActive()) return;
  Dumper& dumper = TheDumper();
  Lock lock(dumper.mutex);
  const std::exception_ptr error = std::exchange(dumper.error, nullptr);
  lock.unlock();
  if (error) std::rethrow_exception(error);
}

void FlushAndReport(Seconds patience) {
  if (!IsActive()) return;
  Flush(patience);
  try {
    ThrowIfFailed();
  } catch (const std::exception& error) {
    Log(error.what());
  }
  Dumper& dumper = TheDumper();
  Lock lock(dumper.mutex);
  const auto unreached = std::exchange(dumper.snapshots, {});
  lock.unlock();
  size_t lost = 0;
  for (const auto& [source, queue] : unreached) lost += queue.size();
  if (lost > 0) {
    Log(Message("the dump of rank {} lacks {} tensors that the GPU has not reached", ProcessRank(),
                lost));
  }
}

}  // namespace rankwise::internal::dump
