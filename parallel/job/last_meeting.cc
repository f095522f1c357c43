#include "parallel/job/last_meeting.h"

#include <algorithm>

#include "context/log.h"
#include "parallel/transport/exchange.h"
#include "parallel/transport/tags.h"
#include "runtime/running_time.h"

namespace rankwise::internal {
namespace {

// Every rank's text, or nothing if `gives_up` holds first or the transport fails.
std::optional<std::vector<std::string>> Meet(Transport& transport, JobTag tag, std::string own,
                                             const std::function<bool()>& gives_up) {
  try {
    TextAllGather meeting(transport, tag, std::move(own));
    for (Backoff backoff(Backoff::Style::kSleep); !meeting.Done(); backoff.Pause()) {
      if (gives_up()) return std::nullopt;
    }
    return meeting.TakeTexts();
  } catch (const RuntimeError&) {
    return std::nullopt;
  }
}

// The ranks that might yet wait for this one, and would not otherwise learn that it has gone.
std::vector<int> RanksThatMayNeedThisOne(const Health& health) {
  const std::set<int> lost = health.LostRanks();
  std::set<int> ranks;
  for (const std::shared_ptr<GroupStatus>& group : health.LiveGroups()) {
    const Group& members = group->members();
    if (std::ranges::any_of(lost, [&](int rank) { return members.IsInThisGroup(rank); })) continue;
    for (const Device& member : members.GetDevicesList()) ranks.insert(member.rank());
  }
  return {ranks.begin(), ranks.end()};
}

}  // namespace

bool MeetAtTheEnd(Health& health, Transport& transport) {
  constexpr size_t kMaxCauseBytes = 300;
  FailureRecord& record = health.record();
  const Health::Departure departure = *health.departure();
  std::string own_cause;
  if (const std::optional<Failure> cause = record.cause()) {
    own_cause = cause->text.substr(0, std::min(cause->text.find('\n'), kMaxCauseBytes));
  }

  Failure gone = {Failure::Type::kPeer, health.DescribeSelf(departure.how), /*printed=*/true};
  const auto grace_is_over = [&] {
    return (departure.troubled || record.cause()) &&
           RunningTime() - Health::Stagger(health.rank()) > record.EndOfGrace(departure.at);
  };
  // A rank that is well waits without limit. Once a rank is lost, the launcher has seen it exit or
  // soon will, and staying protects nobody.
  const auto causes = Meet(transport, kLeaveTag, own_cause, [&] {
    health.WhileWaiting();
    if (health.CheckForInterrupt()) {
      gone.text = health.DescribeSelf("was interrupted at the end of the job");
      return true;
    }
    if (!health.LostRanks().empty()) return true;
    if (!grace_is_over()) return false;
    // A peer that waits for a third rank learns of the failure only now, and gets its grace too.
    health.notifier().Announce(health.everyone(), LastCall{health.rank(), gone});
    health.notifier().AwaitAcknowledgements();
    return grace_is_over();
  });

  if (causes) {
    const auto first = std::ranges::find_if_not(*causes, &std::string::empty);
    if (first != causes->end() && !record.cause()) {
      record.Add({Failure::Type::kPeer, *first, /*printed=*/true}, Incident::Scope::kJob);
    }
    return true;
  }
  const Loss loss = {health.rank(), gone};
  health.notifier().Announce(RanksThatMayNeedThisOne(health), loss);
  health.Accept(loss);
  health.notifier().AwaitAcknowledgements();
  return false;
}

std::function<void()> PlanMeetingAtExit(Health& health, std::shared_ptr<Transport> transport,
                                        bool all_came) {
  if (all_came) {
    return
        [transport = std::move(transport), deadline = health.record().EndOfGrace(RunningTime())] {
          Meet(*transport, kExitTag, "", [&] { return RunningTime() > deadline; });
        };
  }
  if (std::ranges::any_of(health.LostRanks(), [&](int rank) { return health.HasDied(rank); }))
    return nullptr;
  // If an interrupt has cut the first meeting short, a peer may have some of its grace left.
  return [deadline = health.record().held_until()] {
    for (Backoff backoff(Backoff::Style::kSleep); RunningTime() < deadline;) backoff.Pause();
  };
}

}  // namespace rankwise::internal
