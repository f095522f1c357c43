#include "tests/simulated_gpu/engine.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <random>
#include <thread>

#include "tests/simulated_gpu/settings.h"
#include "tests/simulated_gpu/trace.h"

namespace simulated_gpu {
namespace {

using std::chrono::microseconds;

// Waking a thread costs more than most calls do, and would blur their timing. So with no delays, an
// engine that has had work lately looks for more by itself, and only a host that waits wakes it.
constexpr microseconds kDoze(250);
constexpr int kDozes = 200;

thread_local bool in_callback = false;

class Engine {
 public:
  Engine() { std::thread(&Engine::Loop, this).detach(); }

  OpPtr Submit(int device, Work&& work, std::span<const OpPtr> inputs) {
    auto op = std::make_shared<Op>();
    op->work = std::move(work);
    op->device = device;
    op->number = ++submitted_;
    trace::AddOp(op->number, op->work.label);
    for (const OpPtr& input : inputs) RunAfter(op, input);
    if (op->work.on_submit) op->work.on_submit(op);
    if (op->unfinished_inputs > 0 || Schedule(op)) {
      unfinished_[device].push_back(op);
    } else {
      MarkDone(*op);  // Nothing can be waiting for it yet.
    }
    return op;
  }

  void AwaitDevice(int device) {
    const std::deque<OpPtr>& unfinished = unfinished_[device];
    Await(
        [&, last = submitted_] { return unfinished.empty() || unfinished.front()->number > last; });
  }

  void Wake() {
    if (Bell* bell = std::exchange(asleep_on_, nullptr)) Ring(*bell);
  }

 private:
  // Returns false for an op that has nothing to run.
  bool Schedule(const OpPtr& op) {
    const Work& work = op->work;
    if (!work.run && !work.callback && !work.step && work.delay.count() == 0) return false;
    op->time = Clock::now() + work.delay + RandomDelay();
    ready_.push_back(op);
    if (!dozing_) Wake();
    return true;
  }

  static void MarkDone(Op& op) {
    op.done = true;
    op.time = Clock::now();
    op.work = {};
  }

  void Finish(OpPtr first) {
    for (std::vector<OpPtr> finished = {std::move(first)}; !finished.empty();) {
      const OpPtr op = std::move(finished.back());
      finished.pop_back();
      MarkDone(*op);
      std::deque<OpPtr>& unfinished = unfinished_[op->device];
      while (!unfinished.empty() && unfinished.front()->done) unfinished.pop_front();
      for (const OpPtr& next : std::exchange(op->dependents, {})) {
        if (--next->unfinished_inputs == 0 && !Schedule(next)) finished.push_back(next);
      }
    }
    The<std::condition_variable_any>().notify_all();
  }

  bool MustWaitItsTurn(const Op& op) const {
    return op.work.alone && std::ranges::count(communicating_, op.device, &Op::device) > 0;
  }

  // Takes any op that may start now. Otherwise brings `wake` forward to when one may.
  OpPtr TakeReady(Clock::time_point& wake) {
    const Clock::time_point now = Clock::now();
    std::vector<size_t> due;
    for (size_t i = 0; i < ready_.size(); ++i) {
      if (MustWaitItsTurn(*ready_[i])) continue;
      if (ready_[i]->time <= now) due.push_back(i);
      wake = std::min(wake, ready_[i]->time);
    }
    if (due.empty()) return nullptr;
    OpPtr op = std::exchange(ready_[due[Random() % due.size()]], ready_.back());
    ready_.pop_back();
    return op;
  }

  void Start(const OpPtr& op) {
    if (op->work.step) {
      communicating_.push_back(op);
    } else if (op->work.callback) {
      StartCallback(op->work.callback, [this, op] { Finish(op); });
    } else {
      Run(op);
    }
  }

  void Run(const OpPtr& op) {
    try {
      if (op->work.run) op->work.run();
    } catch (const StillWaiting&) {
      op->pause = std::clamp(op->pause * 3 / 2, microseconds(50), microseconds(2000));
      op->time = Clock::now() + op->pause;
      ready_.push_back(op);
      return;
    }
    Finish(op);
  }

  [[noreturn]] void Loop() {
    TheLock().lock();
    while (true) {
      Bell* bell = &idle_bell_;
      uint32_t rung = *bell;
      for (auto entry = communicating_.begin(); entry != communicating_.end();) {
        const OpPtr op = *entry;
        const uint32_t before = *op->work.bell;
        if (op->work.step()) {
          entry = communicating_.erase(entry);
          Finish(op);
        } else {
          bell = op->work.bell;
          rung = before;
          ++entry;
        }
      }
      // Only one bell can be heard, so the kernels of further communicators are polled.
      Clock::time_point wake =
          Clock::now() + microseconds(communicating_.size() > 1 ? 100 : 500000);
      if (const OpPtr op = TakeReady(wake)) {
        Start(op);
        dozes_left_ = TheSettings().max_delay_us == 0 ? kDozes : 0;
        continue;
      }
      dozing_ = dozes_left_ > 0 && communicating_.empty();
      if (dozing_) {
        --dozes_left_;
        wake = std::min(wake, Clock::now() + kDoze);
      }
      Sleep(*bell, rung, wake);
    }
  }

  void Sleep(Bell& bell, uint32_t rung, Clock::time_point wake) {
    const timespec timeout{.tv_sec = 0,
                           .tv_nsec = std::max<int64_t>((wake - Clock::now()).count(), 0)};
    asleep_on_ = &bell;
    {
      const Unlocked unlocked;
      syscall(SYS_futex, &bell, FUTEX_WAIT, rung, &timeout);
    }
    asleep_on_ = nullptr;
  }

  uint64_t submitted_ = 0;
  std::map<int, std::deque<OpPtr>> unfinished_;  // By device, from the oldest that is not done.
  std::vector<OpPtr> ready_;
  std::vector<OpPtr> communicating_;  // The running NCCL kernels.
  int dozes_left_ = 0;
  bool dozing_ = false;
  Bell idle_bell_ = 0;
  Bell* asleep_on_ = nullptr;
};

}  // namespace

void Abort(std::string_view message) {
  fmt::print(stderr, "simulated GPU: {}\n", message);
  std::abort();
}

void Await(const std::function<bool()>& condition) {
  if (condition()) return;
  WakeEngine();
  The<std::condition_variable_any>().wait(TheLock(), condition);
}

void Poll(const std::function<bool()>& condition) {
  for (int64_t pause = 50; !condition(); pause = std::min<int64_t>(pause * 5 / 4, 2000)) {
    const Unlocked unlocked;
    std::this_thread::sleep_for(microseconds(pause));
  }
}

uint64_t Random() {
  static std::mt19937_64 generator(TheSettings().seed);
  return generator();
}

microseconds RandomDelay() {
  // Frequent at first, so that a short test meets them; then rare, so that a long one stays quick.
  static int64_t drawn = 0;
  if (TheSettings().max_delay_us == 0) return {};
  const bool delayed = Random() % (++drawn <= 512 ? 2 : 64) == 0;
  return microseconds(delayed ? Random() % (TheSettings().max_delay_us + 1) : 0);
}

void Ring(Bell& bell) {
  ++bell;
  syscall(SYS_futex, &bell, FUTEX_WAKE, 1);
}

void WakeEngine() { The<Engine>().Wake(); }

OpPtr Submit(int device, Work work, std::span<const OpPtr> inputs) {
  return The<Engine>().Submit(device, std::move(work), inputs);
}

void RunAfter(const OpPtr& op, const OpPtr& input) {
  if (input != nullptr) trace::AddEdge(op->number, input->number);
  if (Done(input)) return;
  input->dependents.push_back(op);
  ++op->unfinished_inputs;
}

void AwaitDevice(int device) { The<Engine>().AwaitDevice(device); }

void StartCallback(std::function<void()> callback, std::function<void()> after) {
  std::thread([callback = std::move(callback), after = std::move(after)] {
    in_callback = true;
    callback();
    const std::lock_guard lock(TheLock());
    if (after) after();
  }).detach();
}

bool InCallback() { return in_callback; }

void ResetPeak() {
  const std::lock_guard lock(TheLock());
  The<Usage>().peak_device_bytes = The<Usage>().device_bytes;
}

Usage CurrentUsage() {
  const std::lock_guard lock(TheLock());
  return The<Usage>();
}

}  // namespace simulated_gpu
