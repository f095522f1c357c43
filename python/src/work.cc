#include "work.h"

#include <deque>

#include "arguments.h"
#include "callbacks.h"
#include "gil.h"
#include "rankwise/bindings.h"

namespace rankwise::python {
namespace {

struct DroppedWork {
  Work work;
  std::unique_ptr<Borrowed> memory;
};

// Guarded by the GIL. Never destroyed, since calls may outlast the interpreter.
std::deque<DroppedWork>& Dropped() {
  static auto& dropped = *new std::deque<DroppedWork>;
  return dropped;
}

}  // namespace

void ReleaseEndedCalls(bool all) {
  std::deque<DroppedWork>& dropped = Dropped();
  // Releasing an array can run Python code that comes back here, so each is taken out first.
  for (size_t misses = all ? dropped.size() : 2; misses > 0 && !dropped.empty();) {
    DroppedWork oldest = std::move(dropped.front());
    dropped.pop_front();
    if (oldest.work.HasEnded()) continue;
    dropped.push_back(std::move(oldest));
    --misses;
  }
}

HeldWork::~HeldWork() {
  if (memory_ && !work_.HasEnded()) Dropped().push_back({std::move(work_), std::move(memory_)});
}

void HeldWork::Wait(nb::handle stream) {
  if (!streams_.on_gpu()) {
    WithoutGil([&] { work_.Wait(); });
    return Release();
  }
  const CallStreams::Waiting waiting =
      stream.is_none() ? streams_.WaitingNow()
                       : CallStreams::Waiting{{ToStream(stream).stream}, /*covers_arrays=*/false};
  WithoutGil([&] {
    for (const Stream each : waiting.streams) work_.Wait(each);
  });
  if (waiting.covers_arrays) Release();
}

void HeldWork::Synchronize() {
  WithoutGil([&] { work_.Synchronize(); });
  Release();
}

void HeldWork::Release() {
  memory_.reset();
  ReleaseEndedCalls();
}

bool HeldWork::IsComplete() {
  if (!WithoutGil([&] { return work_.IsComplete(); })) return false;
  Release();
  return true;
}

int HeldWork::Sender() {
  const int sender = WithoutGil([&] { return work_.Sender(); });
  Release();
  return sender;
}

bool HeldWork::WaitFor(nb::handle limit) {
  const Seconds seconds = ToTimeout(limit);
  if (!WithoutGil([&] { return work_.WaitFor(seconds); })) return false;
  Release();
  return true;
}

void HeldWork::OnEnd(const nb::callable& callback) const { CallOnEnd(work_, callback); }

void BindWork(nb::module_& module) {
  nb::class_<HeldWork>(module, "Work")
      .def("wait", &HeldWork::Wait, "stream"_a = nb::none())
      .def("synchronize", &HeldWork::Synchronize)
      .def("wait_for", &HeldWork::WaitFor, "limit"_a)
      .def("sender", &HeldWork::Sender)
      .def("on_end", &HeldWork::OnEnd, "callback"_a)
      .def("is_complete", &HeldWork::IsComplete);
  module.def("new_lasting_stream",
             [] { return reinterpret_cast<uintptr_t>(bindings::NewLastingStream().handle()); });
  module.def(
      "capture_of", [](nb::handle stream) { return bindings::CaptureOf(ToStream(stream).stream); },
      "stream"_a.none());
}

}  // namespace rankwise::python
