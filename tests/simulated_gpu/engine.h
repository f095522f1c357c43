#pragma once

#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "tests/simulated_gpu/simulated_gpu.h"

// Runs work on a thread of its own, late and in any order that the dependencies allow.
namespace simulated_gpu {

using Clock = std::chrono::steady_clock;

[[noreturn]] void Abort(std::string_view message);

// Ends the process over a rule that real hardware would not enforce.
template <class... Args>
[[noreturn]] void Die(fmt::format_string<Args...> format, Args&&... args) {
  Abort(fmt::format(format, std::forward<Args>(args)...));
}

// The process's one T. It is never destroyed, since threads outlive main.
template <class T>
T& The() {
  static T& instance = *new T;
  return instance;
}

// Guards all of the simulator's state. Every function of the simulator expects it to be held.
inline std::mutex& TheLock() { return The<std::mutex>(); }

class Unlocked {
 public:
  Unlocked() { TheLock().unlock(); }
  ~Unlocked() { TheLock().lock(); }
};

// Both release the lock until `condition` holds. Await() looks whenever an op finishes.
void Await(const std::function<bool()>& condition);
void Poll(const std::function<bool()>& condition);

uint64_t Random();
std::chrono::microseconds RandomDelay();

// A word that the engine's thread can sleep on, and that other processes can reach.
using Bell = std::atomic<uint32_t>;
void Ring(Bell& bell);
void WakeEngine();

struct Op;
using OpPtr = std::shared_ptr<Op>;

// What an op does. A graph makes a fresh copy for each launch. With none of `run`, `callback`,
// `step` and `delay`, the op only marks a point in time.
struct Work {
  std::function<void(const OpPtr&)> on_submit = {};
  std::function<void()> run = {};
  std::function<void()> callback = {};  // The program's own code, which may block.
  // A simulated NCCL kernel, which lasts until this returns true. It is called again when `bell`
  // rings. No two kernels that are `alone` run on one GPU at once.
  std::function<bool()> step = {};
  Bell* bell = nullptr;
  bool alone = false;
  std::string_view label = {};           // What the trace calls it.
  std::chrono::microseconds delay = {};  // Added to the random one.
};

// `run` throws this to give up its turn. It is then called again a little later.
struct StillWaiting {};

struct Op {
  Work work;
  int device = 0;
  uint64_t number = 0;
  int unfinished_inputs = 0;
  std::vector<OpPtr> dependents;
  Clock::time_point time;                // When it may start, and later when it finished.
  std::chrono::microseconds pause = {};  // Since it last threw StillWaiting.
  bool done = false;
};

inline bool Done(const OpPtr& op) { return op == nullptr || op->done; }

OpPtr Submit(int device, Work work, std::span<const OpPtr> inputs);
// For on_submit: adds an input, which may be null.
void RunAfter(const OpPtr& op, const OpPtr& input);
// Waits for all that has been submitted so far.
void AwaitDevice(int device);

// Runs the program's `callback` on a new thread, where it may not call CUDA, and then `after`.
void StartCallback(std::function<void()> callback, std::function<void()> after = {});
bool InCallback();

}  // namespace simulated_gpu
