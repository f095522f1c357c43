#include "parallel/order/call_lane.h"

#include <algorithm>

#include "parallel/health/call_error.h"
#include "runtime/cpu/cores.h"

namespace rankwise::internal {
namespace {

// An asynchronous call this long is worth the system call that starts it at once, unless the
// worker would only take a core that a rank needs.
constexpr int64_t kWakeWorkerFromBytes = 512 << 10;

Demand DemandOf(const CallData& call) { return {.limit = call.own_timeout.value_or(kForever)}; }

}  // namespace

CallLane::CallLane(std::shared_ptr<GroupStatus> status, std::unique_ptr<CpuBackend> backend,
                   std::function<void()> hurry_checks)
    : Lane(std::move(status)),
      backend_(std::move(backend)),
      hurry_checks_(std::move(hurry_checks)) {}

// Runs `body` unless the group has failed, and returns whether it succeeded. The caller then passes
// the turn on.
template <class Body>
bool CallLane::InTurn(uint64_t number, std::span<const CallData> calls, const Body& body) {
  GroupStatus& group = status();
  bool succeeded = false;
  try {
    if (!group.failed()) {
      body();
      succeeded = true;
    }
  } catch (const std::exception& error) {
    GiveUp(calls, error);
  }
  if (!succeeded) {
    group.incident().cut_short = true;
    first_failed_ = std::min(first_failed_.load(), number);
  }
  group.EndCall();
  return succeeded;
}

void CallLane::GiveUp(std::span<const CallData> calls, const std::exception& error) {
  GroupStatus& group = status();
  const CallError cause(group, group.current_call().record.signature, error);
  std::vector<TensorView> outputs;
  outputs.reserve(calls.size());
  for (const CallData& call : calls) outputs.push_back(call.output);
  backend_->Abandon(std::move(outputs));
  PollUntil(group.health(), &group, kNoDemand,
            [&] { return cause.FailGroup() && backend_->HasLetGo(group.health()); });
}

template <class Body>
void CallLane::RunInNextTurn(std::span<const CallData> calls, const Body& body) {
  const uint64_t number = TakeNumber();
  AwaitTurn(number, DemandOf(calls.front()));
  if (!backend_) {  // Another thread has closed the group meanwhile.
    PassTurn(number + 1);
    status().ThrowClosed();
  }
  const bool succeeded = InTurn(number, calls, [&] {
    Waiter waiter(status(), status().health().style());
    body(waiter);
  });
  PassTurn(number + 1);
  if (!succeeded) ThrowFailure();
}

void CallLane::Execute(std::span<CallData> calls, Waiter& waiter, Observation* observation) {
  const Observation::Scope observed(observation, {});
  waiter.TimeArrival(observed.arrival());
  if (calls.front().signature.location == Location::kCpu) TakeSnapshots(calls, {});
  if (const std::span transfers = TransfersOf(calls); !transfers.empty()) {
    status().BeginCall(transfers.front());
    backend_->RunTransfers(transfers, waiter);
  }
  for (const CallData& call : CollectivesOf(calls)) {
    status().BeginCall(call);
    backend_->RunCollective(call, waiter);
  }
}

void CallLane::Run(std::span<CallData> calls, Stream /*stream*/,
                   std::unique_ptr<Observation> observation) {
  RunInNextTurn(calls, [&](Waiter& waiter) { Execute(calls, waiter, observation.get()); });
}

void CallLane::MeetAndDo(CallSite site, const std::function<void()>& action) {
  CallData barrier;
  barrier.site = site;
  barrier.timeout = status().timeout();
  barrier.own_timeout = kForever;  // Earlier calls have timeouts of their own.
  RunInNextTurn({&barrier, 1}, [&](Waiter& waiter) {
    Execute({&barrier, 1}, waiter);
    status().AddWaiters(1);
    const std::shared_ptr<void> waiting(nullptr, [&](void*) { status().AddWaiters(-1); });
    action();
  });
}

uint64_t CallLane::Start(std::span<CallData> calls, Stream /*stream*/,
                         std::unique_ptr<Observation> observation) {
  const CallData& first = calls.front();
  const bool is_long = calls.size() > 2 ||
                       std::max(first.input.bytes(), first.output.bytes()) >= kWakeWorkerFromBytes;
  if (first.own_timeout) any_own_timeout_ = true;
  Queued next = {0,
                 {std::move_iterator(calls.begin()), std::move_iterator(calls.end())},
                 std::move(observation)};

  const Lock lock(queue_mutex_);
  if (status().closed()) status().ThrowClosed();  // Or the worker could outlive Close().
  if (!worker_) {
    has_second_core_ = UsableCores() > 1;
    worker_ = std::make_unique<HelperThread>("rankwise-group",
                                             [this](HelperThread& thread) { RunWorker(thread); });
  }
  Queued& queued = queue_.emplace_back(std::move(next));
  queued.number = TakeNumber();
  queued_.store(std::ssize(queue_), std::memory_order_relaxed);
  ++started_;
  (is_long && has_second_core_) ? worker_->Wake() : worker_->Announce();
  return queued.number;
}

void CallLane::Hurry() {
  const Lock lock(queue_mutex_);
  if (worker_ && !queue_.empty()) worker_->Wake();
}

void CallLane::Expect(uint64_t /*number*/) {
  if (SubmitCallbacksInOrder()) Hurry();
}

void CallLane::RunWorker(HelperThread& thread) {
  // A call that its caller has run in a wait counts as work too, or the next would have to wake us.
  for (uint64_t seen = 0; thread.Idle([&] { return started_ != seen; });) {
    seen = started_;
    // This thread may share a core with the program, so it does not spin.
    for (Backoff backoff(Backoff::Style::kSleep); queued_ > 0;) {
      if (RunQueued(kNoTurn, Backoff::Style::kYield, kNoDemand)) {
        backoff = Backoff(Backoff::Style::kSleep);
      } else {
        backoff.Pause();
      }
    }
  }
}

// Runs the first queued call, if its turn has come and its number is below `before`. A waiter must
// not take on a later call than its own, since that may need something of the waiter.
bool CallLane::RunQueued(uint64_t before, Backoff::Style style, Demand demand) {
  if (queued_ == 0) return false;
  const InsideCall inside;
  Lock lock(queue_mutex_);
  const uint64_t turn = turn_.load(std::memory_order_acquire);
  if (turn >= before || queue_.empty() || queue_.front().number != turn) return false;
  Queued next = std::move(queue_.front());
  queue_.pop_front();
  queued_.store(std::ssize(queue_), std::memory_order_relaxed);
  lock.unlock();

  InTurn(turn, next.calls, [&] {
    Waiter waiter(status(), style, demand);
    Execute(next.calls, waiter, next.observation.get());
  });
  next.calls.clear();  // A caller that has waited may count on its tensors being let go.
  PassTurn(turn + 1);
  SubmitCallbacksInOrder();
  return true;
}

void CallLane::AwaitTurnSlowly(uint64_t number, Demand demand) {
  Health& health = status().health();
  const auto has_come = [&] { return turn_.load(std::memory_order_acquire) >= number; };
  const auto run = [&] {
    while (!has_come() && RunQueued(number, health.style(), demand)) {
    }
    return has_come();
  };
  if (run()) return;
  hurry_checks_();
  PollUntil(health, &status(), demand, run);
}

void CallLane::Await(uint64_t number) {
  Demand demand;
  if (any_own_timeout_.load(std::memory_order_relaxed)) {
    const Lock lock(queue_mutex_);
    const auto queued = std::ranges::lower_bound(queue_, number, {}, &Queued::number);
    if (queued != queue_.end() && queued->number == number)
      demand = DemandOf(queued->calls.front());
  }
  AwaitTurn(number + 1, demand);
}

Lane::Outcome CallLane::Progress(uint64_t number) {
  if (turn_.load(std::memory_order_acquire) <= number) return Outcome::kPending;
  return number < first_failed_ ? Outcome::kComplete : Outcome::kFailed;
}

CallLane::Checked CallLane::CheckInTurn(uint64_t number, std::span<CallData> calls,
                                        std::span<const CallData* const> later, bool confirms,
                                        Backoff::Style style) {
  AwaitTurn(number);
  GroupStatus& group = status();
  Checked checked;
  checked.agreed = InTurn(number, calls, [&] {
    Waiter waiter(group, style);
    if (CanCheckAhead(calls) && group.members().size() > 1) {
      group.BeginCall(calls.front());
      checked.extra = backend_->CheckAhead(calls.front(), later, waiter);
    } else {
      Execute(calls, waiter);
    }
    if (confirms) backend_->Meet(waiter);
    checked.collectives = group.current_call().collectives;
    group.CountCollectives(checked.extra);
  });
  // The next turns are those of the calls that were checked along, so nobody else has one of them.
  PassTurn(number + 1 + checked.extra);
  return checked;
}

void CallLane::Close(std::optional<CallSite> site) {
  // Taking the lock waits out a Start() that has not seen the group close.
  Lock lock(queue_mutex_);
  const std::unique_ptr<HelperThread> worker = std::move(worker_);
  const uint64_t number = TakeNumber();
  lock.unlock();
  AwaitTurn(number);
  backend_->Close(status(), site);
  backend_.reset();
  PassTurn(number + 1);
}

}  // namespace rankwise::internal
