#include "parallel/group/group_state.h"

#include "context/log.h"
#include "parallel/call/prepare_calls.h"
#include "parallel/group/observe_calls.h"
#include "parallel/health/call_error.h"
#include "parallel/transport/mpi/mpi_request.h"
#include "runtime/cpu/cores.h"

namespace rankwise::internal {
namespace {

// An asynchronous call this long is worth the system call that starts it at once, unless the
// worker would only take a core that a rank needs.
constexpr int64_t kWakeWorkerFromBytes = 512 << 10;

struct PostedTurn {
  uint64_t group = GroupStatus::kCreationId;  // For none.
  uint64_t turn = 0;
};
constinit thread_local PostedTurn threads_last_post;

}  // namespace

GroupState::GroupState(Parts parts)
    : watch_(std::move(parts.watch)),
      host_only_(parts.host_only),
      fabric_(parts.fabric),
      host_(std::move(parts.host)),
      gpu_(std::move(parts.gpu)),
      gpu_group_(std::move(parts.gpu_group)),
      needs_mpi_thread_(host_->uses_mpi() && !fabric_.session->any_thread()) {
  if (!parts.overlap_transfers) return;
  watch_->set_overlaps();
  open_transfers_.emplace(*watch_, *host_);
}

void GroupState::ThrowClosed() const {
  Throw<RuntimeError>("group \"{}\" has been destroyed, or its job has ended", members().name());
}

inline void GroupState::RequireUsable() {
  RequireOpen();
  if (gpu_) gpu_->ThrowIfFailed();
  if (watch_->failed()) watch_->health().Deliver(*watch_);
  if (needs_mpi_thread_ && !fabric_.session->ThisThreadMayCall()) {
    mpi::Session::ThrowNeedsThreads("a call from a thread other than the job's");
  }
}

void GroupState::NoteWaitFor(uint64_t number) {
  if (posted_turn_.load(std::memory_order_relaxed) == number)
    threads_last_post = {watch_->id(), number};
}

// A thread's calls meet their peers in the order it makes them, in whatever group. So a program
// that would deadlock with long messages, or on NCCL, does so with short ones too.
void GroupState::ConcludeThreadsLastPost() {
  if (threads_last_post.group == GroupStatus::kCreationId || closed_) return;
  RefuseForkedChild();
  const PostedTurn post = std::exchange(threads_last_post, {});
  std::shared_ptr<GroupState> other;
  if (post.group != watch_->id()) {
    const std::shared_ptr<GroupStatus> watch = watch_->health().Find(post.group);
    other = watch ? watch->state() : nullptr;
    if (!other) return;
  }
  GroupState& group = other ? *other : *this;
  if (group.posted_turn_ != post.turn) return;
  group.AwaitTurn(post.turn + 1);
  const GroupStatus& watch = group.watch();
  if (watch.failed() && watch.health().IsUndelivered(watch))
    group.ThrowIfFailed({.number = post.turn});
}

// Returns whether the calls are on the GPU. What it throws leaves the group usable.
bool GroupState::Prepare(std::span<CallData> calls) {
  RequireUsable();
  PrepareCalls(calls, {members().name(), rank(), members().size()});
  watch_->NoteCaller();
  const bool on_gpu = calls.front().signature.location == Location::kGpu;
  if (on_gpu && !gpu_group_) {
    Throw<ValueError>("{} has GPU tensors, but {}",
                      Describe(CallRecord(calls.front().signature, calls.front().site)),
                      gpu_ ? fmt::format("group \"{}\" is host-only", members().name())
                           : "the job's target is the CPU");
  }
  if (open_transfers_ && !IsTransfer(calls.back().signature.kind)) {
    Throw<ValueError>(
        "{} is a collective, but group \"{}\" overlaps transfers and takes only those",
        Describe(CallRecord(calls.back().signature, calls.back().site)), members().name());
  }
  return on_gpu;
}

Ticket GroupState::EnqueueOnGpu(std::span<CallData> calls, Stream stream, bool detached) {
  const Ticket ticket =
      gpu_->Enqueue(*this, calls, stream, detached, Observe(*this, calls, stream).get());
  if (!ticket.captured) last_gpu_ticket_.store(ticket.number, std::memory_order_relaxed);
  if (ticket.captured) NoteCapturedCalls(*this, calls);
  return ticket;
}

void GroupState::Replay(std::span<const CapturedCalls> captured, Stream stream,
                        const std::function<void()>& launch) {
  for (const auto& [group, calls] : captured) group->RequireUsable();
  const Ticket ticket = captured.front().group->gpu_->Replay(captured, stream, launch);
  for (const auto& [group, calls] : captured) {
    group->watch_->NoteCaller();
    group->last_gpu_ticket_.store(ticket.number, std::memory_order_relaxed);
  }
}

template <class Body>
void GroupState::RunInNextTurn(const Body& body) {
  const uint64_t number = TakeNumber();
  AwaitTurn(number);
  if (!host_) {  // Another thread has closed the group meanwhile.
    turn_ = number + 1;
    ThrowClosed();
  }
  if (!InTurn(number, [&] {
        Waiter waiter(*watch_, watch_->health().style());
        body(waiter);
      })) {
    if (gpu_) gpu_->ThrowIfFailed();
    watch_->health().Deliver(*watch_);
  }
  NoteWaitFor(number);
}

void GroupState::Run(std::span<CallData> calls, Stream stream) {
  if (open_transfers_) return Synchronize(Start(calls, stream));
  const InsideCall inside;
  ConcludeThreadsLastPost();
  if (Prepare(calls)) {
    EnqueueOnGpu(calls, stream, /*detached=*/false);
    return;
  }
  const std::unique_ptr<Observation> observation = Observe(*this, calls, stream);
  RunInNextTurn([&](Waiter& waiter) {
    CanPost(calls, observation.get()) ? Post(calls.front())
                                      : Execute(calls, waiter, observation.get());
  });
}

Ticket GroupState::Start(std::span<CallData> calls, Stream stream) {
  const InsideCall inside;
  ConcludeThreadsLastPost();
  if (Prepare(calls)) return EnqueueOnGpu(calls, stream, /*detached=*/true);
  if (needs_mpi_thread_) mpi::Session::ThrowNeedsThreads("an asynchronous call between hosts");
  std::unique_ptr<Observation> observation = Observe(*this, calls, stream);
  const bool borrows = std::ranges::any_of(calls, [](const CallData& call) {
    return (call.input.size() > 0 && call.input.storage() == nullptr) ||
           (call.output.size() > 0 && call.output.storage() == nullptr);
  });
  if (!open_transfers_) return {.number = Queue(calls, std::move(observation)), .borrows = borrows};
  const std::optional<uint64_t> number = open_transfers_->Start(calls, std::move(observation));
  if (!number) ThrowClosed();
  return {.number = *number, .borrows = borrows};
}

uint64_t GroupState::Queue(std::span<CallData> calls, std::unique_ptr<Observation> observation) {
  const bool is_long =
      calls.size() > 2 ||
      std::max(calls.front().input.bytes(), calls.front().output.bytes()) >= kWakeWorkerFromBytes;
  std::unique_lock lock(queue_mutex_);
  RequireOpen();  // Again, or the worker could outlive Close().
  StartWorker();
  const uint64_t number = TakeNumber();
  if (turn_.load(std::memory_order_acquire) == number && CanPost(calls, observation.get())) {
    lock.unlock();
    InTurn(number, [&] { Post(calls.front()); });
    return number;
  }
  queue_.push_back({number,
                    {std::move_iterator(calls.begin()), std::move_iterator(calls.end())},
                    std::move(observation)});
  queued_.store(std::ssize(queue_), std::memory_order_relaxed);
  ++started_;
  lock.unlock();
  (is_long && has_second_core_) ? worker_->Wake() : worker_->Announce();
  return number;
}

void GroupState::ConcludeInBackground() {
  const std::lock_guard lock(queue_mutex_);
  if (to_conclude_ == kNoTurn) return;
  StartWorker();
  ++started_;
  worker_->Wake();
}

void GroupState::StartWorker() {
  if (worker_) return;
  has_second_core_ = UsableCores() > 1;
  worker_.emplace("rankwise-group", [this](HelperThread& thread) { RunWorker(thread); });
}

void GroupState::RunWorker(HelperThread& thread) {
  // A call that its caller has run in Wait() counts as work too, or the next would have to wake us.
  for (uint64_t seen = 0; thread.Idle([&] { return started_ != seen; });) {
    seen = started_;
    // This thread may share a core with the program, so it does not spin.
    ConcludePosted(kNoTurn, Backoff::Style::kYield);
    for (Backoff backoff(Backoff::Style::kSleep); queued_ > 0;) {
      if (RunQueued(kNoTurn, Backoff::Style::kYield)) {
        backoff = Backoff(Backoff::Style::kSleep);
      } else {
        backoff.Pause();
      }
    }
  }
}

bool GroupState::ConcludePosted(uint64_t before, Backoff::Style style) {
  uint64_t number = to_conclude_.load(std::memory_order_relaxed);
  if (number >= before || !to_conclude_.compare_exchange_strong(number, kNoTurn)) return false;
  const InsideCall inside;
  InTurn(number, [&] {
    Waiter waiter(*watch_, style);
    host_->Conclude(waiter);
  });
  return true;
}

// Concludes the posted call, or else runs the first queued one, if its turn has come. A waiter
// gives a limit, since a later call may need something of it.
bool GroupState::RunQueued(uint64_t before, Backoff::Style style) {
  if (ConcludePosted(before, style)) return true;
  if (queued_ == 0) return false;
  const InsideCall inside;
  std::unique_lock lock(queue_mutex_);
  const uint64_t turn = turn_.load(std::memory_order_acquire);
  if (turn >= before || queue_.empty() || queue_.front().number != turn) return false;
  Queued next = std::move(queue_.front());
  queue_.pop_front();
  queued_.store(std::ssize(queue_), std::memory_order_relaxed);
  lock.unlock();
  InTurn(next.number, [&] {
    Waiter waiter(*watch_, style);
    Execute(next.calls, waiter, next.observation.get());
    next.calls.clear();  // A caller that has waited may count on its tensors being let go.
  });
  return true;
}

template <class Ready>
void GroupState::RunQueuedUntil(uint64_t before, const Ready& ready) {
  const auto run = [&] {
    while (!ready() && RunQueued(before, watch_->health().style())) {
    }
    return ready();
  };
  if (run()) return;
  if (gpu_) gpu_->HurryChecks();
  AwaitEarlierCalls(watch_->health(), watch_.get(), run);
}

void GroupState::AwaitTurn(uint64_t number) {
  RunQueuedUntil(number, [&] { return turn_.load(std::memory_order_acquire) >= number; });
}

void GroupState::Await(Ticket ticket) {
  if (open_transfers_) return open_transfers_->Await(ticket.number);
  RunQueuedUntil(ticket.number + 1, [&] { return HasReturned(ticket.number); });
}

void GroupState::AwaitAll() {
  if (open_transfers_) open_transfers_->AwaitAll();
  AwaitTurn(next_number_);
}

// Runs `body` unless the group has failed, and passes the turn on unless that has posted a call.
// Returns whether it succeeded.
template <class Body>
bool GroupState::InTurn(uint64_t number, const Body& body) {
  bool succeeded = false;
  try {
    if (!watch_->failed()) {
      body();
      succeeded = true;
    }
  } catch (const std::exception& error) {
    FailByCall(*watch_, watch_->current_call().record.signature, error);
    if (host_) host_->Abandon();
  }
  if (!succeeded) {
    if (host_) watch_->set_interrupted();  // Closing is no call of the program's.
    first_failed_ = std::min(first_failed_.load(), number);
  } else if (host_ && host_->has_posted()) {
    watch_->PublishCall();
    posted_turn_.store(number, std::memory_order_release);
    to_conclude_.store(number, std::memory_order_release);
    return true;
  }
  watch_->EndCall();
  turn_.store(number + 1, std::memory_order_release);
  return succeeded;
}

void GroupState::Execute(std::span<CallData> calls, Waiter& waiter, Observation* observation) {
  const Observation::Scope observed(observation, {});
  waiter.TimeArrival(observed.arrival());
  if (calls.front().signature.location == Location::kCpu) TakeSnapshots(calls, {});
  if (const std::span transfers = TransfersOf(calls); !transfers.empty()) {
    watch_->BeginCall(transfers.front().signature, transfers.front().site);
    host_->RunTransfers(transfers, waiter);
  }
  for (const CallData& call : CollectivesOf(calls)) {
    watch_->BeginCall(call.signature, call.site);
    host_->RunCollective(call, waiter);
  }
}

bool GroupState::CanPost(std::span<const CallData> calls, const Observation* observation) const {
  return observation == nullptr && calls.size() == 1 && host_->CanPost(calls.front());
}

void GroupState::Post(CallData& call) {
  watch_->BeginCall(call.signature, call.site);
  host_->Post(call, *watch_);
}

GroupState::Checked GroupState::CheckInTurn(uint64_t number, std::span<CallData> calls,
                                            std::span<const CallData* const> later) {
  AwaitTurn(number);
  Checked checked;
  checked.agreed = InTurn(number, [&] {
    Waiter waiter(*watch_, Backoff::Style::kSleep);
    if (CanCheckAhead(calls) && members().size() > 1) {
      watch_->BeginCall(calls.front().signature, calls.front().site);
      checked.extra = host_->CheckAhead(calls.front(), later, waiter);
    } else {
      Execute(calls, waiter);
    }
    checked.collectives = watch_->current_call().collectives;
    watch_->CountCollectives(checked.extra);
  });
  // The next turns are those of the calls that were just checked, so nobody else has taken one.
  if (checked.extra > 0) turn_.store(number + 1 + checked.extra, std::memory_order_release);
  return checked;
}

void GroupState::ThrowIfFailed(Ticket ticket) const {
  if (open_transfers_ ? !open_transfers_->HasFailed(ticket.number) : first_failed_ > ticket.number)
    return;
  if (closed_) watch_->failure().Throw();
  watch_->health().Deliver(*watch_);
}

void GroupState::Wait(Ticket ticket, Stream stream) {
  RefuseForkedChild();
  if (ticket.location == Location::kGpu)
    return closed_ ? Synchronize(ticket) : gpu_->Order(*this, ticket, stream);
  Await(ticket);
  ThrowIfFailed(ticket);
  ConcludeThreadsLastPost();
  NoteWaitFor(ticket.number);
}

void GroupState::Synchronize(Ticket ticket) {
  RefuseForkedChild();
  if (ticket.location == Location::kGpu) return gpu_->Synchronize(ticket);
  open_transfers_ ? Await(ticket) : AwaitTurn(ticket.number + 1);
  ThrowIfFailed(ticket);
}

bool GroupState::HasEnded(Ticket ticket) {
  if (ticket.location == Location::kGpu) return gpu_->HasEnded(ticket);
  return open_transfers_ ? open_transfers_->HasEnded(ticket.number) : HasReturned(ticket.number);
}

bool GroupState::IsComplete(Ticket ticket) {
  RefuseForkedChild();
  if (ticket.location == Location::kGpu) return gpu_->IsComplete(ticket);
  const bool ended = HasEnded(ticket);
  if (ended) ThrowIfFailed(ticket);
  return ended;
}

void GroupState::SynchronizeAll() {
  RequireOpen();
  if (gpu_) gpu_->Synchronize({.number = last_gpu_ticket_, .location = Location::kGpu});
  AwaitAll();
  if (watch_->failed()) watch_->health().Deliver(*watch_);
}

bool GroupState::IsIdle() const {
  return turn_ == next_number_ && (!open_transfers_ || open_transfers_->IsIdle()) &&
         (!gpu_ || gpu_->IsSettled({.number = last_gpu_ticket_, .location = Location::kGpu}));
}

void GroupState::Settle() {
  AwaitAll();
  AwaitEarlierCalls(watch_->health(), nullptr, [&] { return IsIdle(); });
}

std::shared_ptr<Storage> GroupState::AllocateShared(int64_t bytes) {
  RequireOpen();
  return fabric_.arena ? fabric_.arena->AllocateTensor(bytes) : nullptr;
}

MPI_Comm GroupState::RawMpiComm(CallSite site) {
  RequireOpen();
  if (raw_mpi_comm_ != MPI_COMM_NULL) return raw_mpi_comm_;
  if (!fabric_.session) {
    Throw<RuntimeError>("this job has no MPI: start it with mpirun, or call MPI_Init_thread first");
  }
  if (!fabric_.session->ThisThreadMayCall()) mpi::Session::ThrowNeedsThreads("RawMpiComm here");
  if (open_transfers_) {
    Throw<ValueError>("group \"{}\" overlaps transfers, and has no MPI communicator",
                      members().name());
  }
  // MPI's own call cannot be interrupted, so the members meet first.
  CallData meeting = {.input = {}, .output = {}, .signature = {}, .site = site, .stream = {}};
  RunInNextTurn([&](Waiter& waiter) {
    Execute({&meeting, 1}, waiter);
    raw_mpi_comm_ = fabric_.session->NewCommunicator(members().ranks());
  });
  return raw_mpi_comm_;
}

void GroupState::Close(std::optional<CallSite> site) {
  std::unique_lock lock(queue_mutex_);
  RefuseNewCalls();
  lock.unlock();
  Settle();
  if (open_transfers_) open_transfers_->Stop();
  const uint64_t number = TakeNumber();
  AwaitTurn(number);
  lock.lock();  // Waits out a ConcludeInBackground(). Later ones find nothing to do.
  lock.unlock();
  const std::unique_ptr<CpuBackend> host = std::move(host_);
  // At the job's end the memory is not used again, so peers may go on reading it.
  if (!site && fabric_.arena) fabric_.arena->StopReuse();
  InTurn(number, [&] {
    if (!site) return;
    watch_->BeginCall({.kind = CallKind::kDestroyGroup}, *site);
    Waiter waiter(*watch_, watch_->health().style());
    host->Drain(waiter);
  });
  worker_.reset();
  if (watch_->failed()) host->Abandon();
  if (gpu_group_) gpu_->Leave(std::move(gpu_group_));
  if (raw_mpi_comm_ != MPI_COMM_NULL && mpi::Session::IsRunning()) MPI_Comm_free(&raw_mpi_comm_);
}

}  // namespace rankwise::internal
