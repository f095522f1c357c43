#include "parallel/health/monitor.h"

#include <algorithm>

#include "context/context_internal.h"
#include "context/log.h"
#include "parallel/group/group_state.h"
#include "parallel/job/process_exit.h"
#include "parallel/transport/mpi/control_channel.h"

namespace rankwise::internal {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

constexpr auto kIdleTick = 80ms;
constexpr auto kBusyTick = 15ms;
// A failure that no call has thrown is printed, and then ends the process.
constexpr auto kPrintAfter = 200ms;
constexpr auto kEndAfter = 3s;

}  // namespace

Monitor::Monitor(Watchlist& watchlist)
    : watchlist_(watchlist),
      prober_(watchlist),
      inquirer_(watchlist, prober_),
      thread_("rankwise-watch", [this](HelperThread& thread) {
        while (thread.Sleep(Tick() ? kBusyTick : kIdleTick)) {
        }
      }) {}

bool Monitor::Tick() {
  if (const uint64_t version = ContextVersion(); version != context_version_) {
    warn_after_ = GetContext().warn_after;
    context_version_ = version;
  }
  WatchNeighbours();
  const bool waiting = WatchGroups();
  return HandleMessages() || waiting;
}

bool Monitor::HandleMessages() {
  mpi::ControlChannel& channel = *watchlist_.channel();
  channel.Pump();
  const std::vector<std::string> received = channel.TakeReceived();
  for (const std::string& bytes : received) {
    const auto handle = [&]<class Content>(const Content& content) {
      if constexpr (std::same_as<Content, Probe>) {
        prober_.Handle(content);
      } else if constexpr (std::same_as<Content, Query> || std::same_as<Content, Answer>) {
        inquirer_.Handle(content);
      } else {
        watchlist_.Accept(content);
      }
    };
    std::visit(handle, Decode(bytes));
  }
  if (!received.empty()) channel.Pump();
  return !received.empty();
}

bool Monitor::WatchGroups() {
  for (const std::shared_ptr<WatchedGroup>& group :
       std::exchange(groups_, watchlist_.LiveGroups())) {
    if (!group->retired()) continue;
    prober_.Forget(*group);
    inquirer_.Forget(*group);
  }
  bool waiting = false;
  for (const std::shared_ptr<WatchedGroup>& group : groups_) {
    const std::optional<Wait> wait = group->HostWait();
    if (const auto state = wait ? group->state() : nullptr) state->ConcludeInBackground();
    if (group->failed()) {
      WatchFailure(*group);
      continue;
    }
    if (wait) {
      prober_.Watch(*group, *wait);
      waiting |= Clock::now() - wait->call.started > kIdleTick;
    }
    inquirer_.Watch(*group, group->OldestWait(), warn_after_);
  }
  return waiting;
}

// A program that is blocked outside Rankwise, perhaps behind the very call that failed, will never
// make the call that would throw.
void Monitor::WatchFailure(const WatchedGroup& group) {
  const std::optional<Wait> wait = group.OldestWait();
  if (!watchlist_.IsUndelivered(group) || (!group.interrupted() && !wait)) return;
  const Failure& failure = group.failure();
  const Clock::duration age = Clock::now() - group.failed_at();
  if (age > kPrintAfter && !failure.printed && printed_.insert(failure.text).second)
    Log(failure.text);
  if (age > kEndAfter) {
    EndProcess(
        fmt::format("rank {} has made no call that could throw this error", watchlist_.rank()));
  }
}

// mpirun ends the survivors a second after a death, so this is printed without waiting for a call.
void Monitor::WatchNeighbours() {
  for (const auto& [rank, ledger] : watchlist_.neighbours()) {
    if (dead_.contains(rank) || ledger->phase() == Phase::kEnded || !ledger->ProcessIsGone())
      continue;
    dead_.insert(rank);
    if (ledger->phase() == Phase::kEnded) continue;  // It ended between the two looks.
    const bool explained = watchlist_.first_failure().has_value();
    const Loss loss = {rank,
                       {Failure::Type::kPeer,
                        Message("{} has died (process {})\n  rank {}: {}", watchlist_.Locate(rank),
                                ledger->identity().pid, rank, DescribeActivity(*ledger)),
                        /*printed=*/true}};
    // The lowest rank of the host that can still speak does so for all.
    const bool speaks = std::ranges::none_of(watchlist_.neighbours(), [&](const auto& other) {
      return other.first < watchlist_.rank() && other.second->phase() != Phase::kEnded &&
             other.second->process_state() == ProcessState::kAlive;
    });
    if (speaks && !explained) {
      Log(loss.failure.text);
      watchlist_.TellEveryone(loss);
    }
    watchlist_.Accept(loss);
  }
}

}  // namespace rankwise::internal
