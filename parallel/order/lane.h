#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "context/mutex.h"
#include "parallel/health/group_status.h"
#include "rankwise/parallel/call.h"
#include "runtime/observe/observation.h"

namespace rankwise::internal {

// Marks a thread that is in the middle of a call. If a signal handler calls exit() on it, the call
// can never finish, so the job cannot be left in order.
class InsideCall {
 public:
  InsideCall() { ++depth_; }
  ~InsideCall() { --depth_; }

  static bool now() { return depth_ > 0; }

 private:
  static inline thread_local int depth_ = 0;
};

// Decides which thread runs which of a group's calls, and when. Each call gets a number, by which a
// Work asks about it. A lane is safe on any thread, and can still be asked once it is closed.
//
// A call is pending until it ends, which it does by completing or by failing.
class Lane {
 public:
  enum class Outcome : uint8_t { kPending, kComplete, kFailed };

  explicit Lane(std::shared_ptr<GroupStatus> status) : status_(std::move(status)) {}
  virtual ~Lane() = default;

  GroupStatus& status() const { return *status_; }
  const std::shared_ptr<GroupStatus>& shared_status() const { return status_; }

  // Both take prepared calls that are issued together. Run() is for the plain form of a call, and
  // throws its error. Start() is for the asynchronous form, and returns its number.
  virtual void Run(std::span<CallData> calls, Stream stream,
                   std::unique_ptr<Observation> observation) = 0;
  virtual uint64_t Start(std::span<CallData> calls, Stream stream,
                         std::unique_ptr<Observation> observation) = 0;

  // Does what it can without waiting, and says how the call stands.
  virtual Outcome Progress(uint64_t number) = 0;

  // Has the call get going, because the program is about to look for its end.
  virtual void Hurry() {}

  // The first waits until the call has ended, and the second until all calls so far have. Neither
  // throws a call's error.
  virtual void Await(uint64_t number) = 0;
  virtual void Drain() = 0;
  virtual bool IsIdle() = 0;

  // Drains the lane of a group that is closed, and frees what it holds. `site` is that of a
  // DestroyGroup; at the job's end there is none.
  virtual void Close(std::optional<CallSite> site) = 0;

  // Makes later work on `stream` follow the call. On the CPU that means waiting for it.
  virtual void Order(uint64_t number, Stream /*stream*/) { Synchronize(number); }

  // Whether the call still uses its memory.
  virtual bool HoldsMemory(uint64_t number) { return Progress(number) == Outcome::kPending; }

  // Gives the program the error of a call that has failed.
  [[noreturn]] virtual void ThrowFailure() { status_->ThrowFailure(); }

  // These three throw the call's error.
  void Synchronize(uint64_t number);
  bool IsComplete(uint64_t number);
  bool WaitFor(uint64_t number, Seconds limit);

  void OnEnd(uint64_t number, std::function<void()> callback);

 protected:
  // The call has got a callback. The lane must submit that when the call ends, or now if it has.
  virtual void Expect(uint64_t number) = 0;

  // The program has asked about a call that is pending, which makes it worth a warning.
  virtual void NotePoll(uint64_t /*number*/) { status_->NotePoll(); }

  // For a call that has ended.
  void SubmitCallbacks(uint64_t number);
  // For a lane whose calls end in order. Returns whether any callback is left.
  bool SubmitCallbacksInOrder();
  bool SubmitCallbacksInAnyOrder();  // The same for one whose calls do not.

 private:
  const std::shared_ptr<GroupStatus> status_;
  Mutex callbacks_mutex_;
  std::multimap<uint64_t, std::function<void()>> callbacks_ RW_GUARDED_BY(callbacks_mutex_);
};

}  // namespace rankwise::internal
