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

Monitor::Monitor(Health& health)
    : health_(health),
      detector_(health),
      reporter_(health, detector_),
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
  mpi::ControlChannel& channel = *health_.channel();
  channel.Pump();
  const std::vector<std::string> received = channel.TakeReceived();
  for (const std::string& bytes : received) {
    const auto handle = [&]<class Content>(const Content& content) {
      if constexpr (std::same_as<Content, Probe>) {
        detector_.Handle(content);
      } else if constexpr (std::same_as<Content, Query> || std::same_as<Content, Answer>) {
        reporter_.Handle(content);
      } else {
        health_.Accept(content);
      }
    };
    std::visit(handle, Decode(bytes));
  }
  if (!received.empty()) channel.Pump();
  return !received.empty();
}

bool Monitor::WatchGroups() {
  for (const std::shared_ptr<GroupStatus>& group : std::exchange(groups_, health_.LiveGroups())) {
    if (!group->retired()) continue;
    detector_.Forget(*group);
    reporter_.Forget(*group);
  }
  bool waiting = false;
  for (const std::shared_ptr<GroupStatus>& group : groups_) {
    const std::optional<Wait> wait = group->HostWait();
    if (const auto state = wait ? group->state() : nullptr) state->ConcludeInBackground();
    if (group->failed()) {
      WatchFailure(*group);
      continue;
    }
    if (wait) {
      detector_.Watch(*group, *wait);
      waiting |= Clock::now() - wait->call.started > kIdleTick;
    }
    reporter_.Watch(*group, group->OldestWait(), warn_after_);
  }
  return waiting;
}

// A program that is blocked outside Rankwise, perhaps behind the very call that failed, will never
// make the call that would throw.
void Monitor::WatchFailure(const GroupStatus& group) {
  const std::optional<Wait> wait = group.OldestWait();
  if (!health_.IsUndelivered(group) || (!group.interrupted() && !wait)) return;
  const Failure& failure = group.failure();
  const Clock::duration age = Clock::now() - group.failed_at();
  if (age > kPrintAfter && !failure.printed && printed_.insert(failure.text).second)
    Log(failure.text);
  if (age > kEndAfter) {
    EndProcess(fmt::format("rank {} has made no call that could throw this error", health_.rank()));
  }
}

// mpirun ends the survivors a second after a death, so this is printed without waiting for a call.
void Monitor::WatchNeighbours() {
  for (const auto& [rank, ledger] : health_.neighbours()) {
    if (dead_.contains(rank) || ledger->phase() == Phase::kEnded || !ledger->ProcessIsGone())
      continue;
    dead_.insert(rank);
    if (ledger->phase() == Phase::kEnded) continue;  // It ended between the two looks.
    const bool explained = health_.first_failure().has_value();
    const Loss loss = {rank,
                       {Failure::Type::kPeer,
                        Message("{} has died (process {})\n  rank {}: {}", health_.Locate(rank),
                                ledger->identity().pid, rank, DescribeActivity(*ledger)),
                        /*printed=*/true}};
    // The lowest rank of the host that can still speak does so for all.
    const bool speaks = std::ranges::none_of(health_.neighbours(), [&](const auto& other) {
      return other.first < health_.rank() && other.second->phase() != Phase::kEnded &&
             other.second->process_state() == ProcessState::kAlive;
    });
    if (speaks && !explained) {
      Log(loss.failure.text);
      health_.TellEveryone(loss);
    }
    health_.Accept(loss);
  }
}

}  // namespace rankwise::internal
