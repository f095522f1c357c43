#include "parallel/health/monitor.h"

#include <algorithm>

#include "context/context_internal.h"
#include "context/log.h"
#include "runtime/running_time.h"

namespace rankwise::internal {
namespace {

constexpr auto kIdleTick = std::chrono::milliseconds(80);
constexpr auto kBusyTick = std::chrono::milliseconds(15);

// A failure is printed if the program has not been given it by then.
constexpr Seconds kPrintAfter(0.2);

}  // namespace

Monitor::~Monitor() {
  if (!thread_) health_.notifier().SetStandIn(nullptr);
}

void Monitor::Start() {
  try {
    thread_.emplace("rankwise-watch", [this](HelperThread& thread) {
      while (thread.Sleep(Tick() ? kBusyTick : kIdleTick)) {
      }
    });
  } catch (const RuntimeError&) {
    health_.notifier().SetStandIn([this] { Tick(); });
    throw;
  }
}

bool Monitor::Tick() {
  if (const uint64_t version = ContextVersion(); version != context_version_) {
    warn_after_ = GetContext().warn_after;
    context_version_ = version;
  }
  WatchPeers();
  const bool waiting = WatchGroups();
  AskPeersToHold();
  const bool heard = health_.notifier().Receive([&](const Notice& notice) { Handle(notice); });

  if (const std::optional<Health::Departure> departure = health_.departure()) {
    reporter_.WatchDeparture(*departure, warn_after_);  // From here on, job/ bounds the wait.
  } else {
    health_.record().LogUntold(kPrintAfter);
    health_.record().CheckForStuck(health_.rank());
  }
  return heard || waiting;
}

void Monitor::Handle(const Notice& notice) {
  if (const auto* probe = std::get_if<Probe>(&notice)) detector_.Handle(*probe);
  if (const auto* query = std::get_if<Query>(&notice)) reporter_.Handle(*query);
  if (const auto* answer = std::get_if<Answer>(&notice)) reporter_.Handle(*answer);
  if (const auto* failure = std::get_if<GroupFailure>(&notice)) health_.Accept(*failure);
  if (const auto* last_call = std::get_if<LastCall>(&notice)) health_.Accept(*last_call);
  if (const auto* loss = std::get_if<Loss>(&notice)) health_.Accept(*loss);
  if (const auto* hold = std::get_if<Hold>(&notice)) {
    health_.record().HoldUntil(RunningTime() + Seconds(hold->seconds));
  }
}

bool Monitor::WatchGroups() {
  for (const std::shared_ptr<GroupStatus>& group : std::exchange(groups_, health_.LiveGroups())) {
    if (!group->retired()) continue;
    detector_.Forget(*group);
    reporter_.Forget(*group);
  }
  bool waiting = false;
  for (const std::shared_ptr<GroupStatus>& group : groups_) {
    if (group->failed()) {
      // A call that is stuck inside NCCL never gets to say so itself.
      if (group->OldestWait()) group->incident().cut_short = true;
      continue;
    }
    if (const std::optional<Wait> wait = group->CpuWait()) {
      detector_.Watch(*group, *wait);
      waiting |= group->is_awaited() && Clock::now() - wait->call.started > kIdleTick;
    }
    reporter_.Watch(*group, group->OldestWait(), warn_after_);
  }
  return waiting;
}

// Lower ranks go first, so that the higher ones seldom need to ask. If that misleads this rank, a
// peer's last call puts it right.
void Monitor::AskPeersToHold() {
  const std::optional<Seconds> told_at = health_.record().told_at();
  if (told_at == held_for_ || RunningTime() < *told_at + Health::Stagger(health_.rank())) return;
  held_for_ = told_at;
  if (health_.record().held_until() < *told_at + GetContext().grace)
    health_.AskPeersToHold(*told_at);
}

void Monitor::WatchPeers() {
  const std::set<int> lost = health_.LostRanks();
  for (const auto& [rank, ledger] : health_.neighbours()) {
    // The phase is read last, since the rank may end in order between two looks.
    if (lost.contains(rank) || !ledger->ProcessIsGone() || ledger->phase() == Phase::kEnded)
      continue;
    // The lowest rank of the host that can still speak does so for all.
    const bool speaks = std::ranges::none_of(health_.neighbours(), [&](const auto& other) {
      return other.first < health_.rank() && other.second->phase() != Phase::kEnded &&
             other.second->process_state() == ProcessState::kAlive;
    });
    const std::string text =
        Message("{} has died (process {})\n  rank {}: {}", health_.Locate(rank),
                ledger->identity().pid, rank, DescribeActivity(*ledger));
    ReportDeath({rank, {Failure::Type::kPeer, text, /*printed=*/true}, /*died=*/true}, speaks);
  }
  for (const int rank : health_.notifier().LostPeers()) {
    if (lost.contains(rank) || health_.neighbours().contains(rank)) continue;
    const std::string text =
        Message("rank {} has lost its connection to {}", health_.rank(), health_.Locate(rank));
    ReportDeath({rank, {Failure::Type::kPeer, text, /*printed=*/true}, /*died=*/true},
                /*speaks=*/lost.empty());
  }
}

// mpirun ends the survivors a second after a death, so this is printed without waiting for a call.
void Monitor::ReportDeath(const Loss& loss, bool speaks) {
  if (speaks) {
    if (!health_.record().cause()) Log(loss.failure.text);
    health_.notifier().Forget(loss.rank);
    health_.notifier().Announce(health_.everyone(), loss);
  }
  health_.Accept(loss);
}

}  // namespace rankwise::internal
