#include "parallel/job/meeting/connect.h"

#include <algorithm>
#include <thread>

#include "context/context_internal.h"
#include "context/log.h"
#include "context/option_text.h"
#include "parallel/job/meeting/connect_sockets.h"
#include "parallel/job/meeting/socket_meeting.h"
#include "parallel/job/meeting/store_meeting.h"
#include "parallel/transport/exchange.h"
#include "parallel/transport/mpi/mpi_library.h"

namespace rankwise::internal {
namespace {

constexpr int kMaxRanksInJob = 1 << 20;

class MpiMeeting final : public Meeting {
 public:
  explicit MpiMeeting(Transport& mpi) : mpi_(mpi) {}
  std::vector<std::string> Gather(const std::string& own) override {
    return AllGatherTexts(&mpi_, own);
  }

 private:
  Transport& mpi_;
};

// MPI cannot start twice. So a job that has started it agrees on where the next ones will meet.
struct Sequel {
  MeetingPoint point;
  Transport::Position position;
};

std::optional<Sequel>& TheSequel() {
  static auto& sequel = *new std::optional<Sequel>;  // A process makes one job at a time.
  return sequel;
}

void PlanSequel(Transport& mpi) {
  const Transport::Position position = mpi.position();
  const std::string own =
      position.rank == 0 ? MeetingPoint::Invent(position.local_size == position.size).Encode() : "";
  TheSequel() = {MeetingPoint::Decode(AllGatherTexts(&mpi, own).front()), position};
}

void CheckPlace(int rank, int size, std::string_view source) {
  if (size < 1 || size > kMaxRanksInJob)
    Throw<ValueError>("a job has 1 to {} ranks, not {} as given by {}", kMaxRanksInJob, size,
                      source);
  if (rank < 0 || rank >= size)
    Throw<ValueError>("a job of {} has no rank {}, as given by {}", size, rank, source);
}

void RefuseDemandForMpi(std::string_view why) {
  if (GetContext().transport == kMpiTransport)
    Throw<RuntimeError>("the option transport asks for MPI, but {}", why);
}

// Each host's `rankwise run` counts its own restarts, and one may be ahead. Ranks of an earlier
// attempt then fail, so that their launcher catches up, while the others meet again.
Links MeetAt(const MeetingPoint& point, int rank, int size, Seconds timeout, int64_t attempt = 0) {
  for (;;) {
    SocketMeeting meeting(point, rank, size, timeout);
    std::vector<int64_t> attempts;
    for (const std::string& text : meeting.Gather(std::to_string(attempt)))
      attempts.push_back(ParseInteger(text).value_or(0));
    const auto [earliest, latest] = std::ranges::minmax_element(attempts);
    if (*earliest == *latest) return {ConnectSockets(meeting, rank), nullptr};
    if (attempt < *latest)
      Throw<PeerError>("the launcher of rank {} has restarted the job", latest - attempts.begin());
  }
}

// All ranks call this, and get the same answer.
bool HoldsOnAnyRank(Transport& transport, bool condition) {
  return !std::ranges::all_of(AllGatherTexts(&transport, condition ? "yes" : ""),
                              &std::string::empty);
}

bool IsOneOfMany(const std::optional<Launcher>& launcher) {
  return launcher && (launcher->size > 1 || launcher->rank > 0);
}

}  // namespace

bool MeetsThroughMpi(const std::optional<Launcher>& launcher) {
  // An MPI that does not know the launcher has made each process a world of its own.
  if (mpi::IsRunning()) return !IsOneOfMany(launcher) || mpi::WorldSize() > 1;
  if (!launcher || mpi::HasEnded()) return false;
  // Under mpirun even one rank starts MPI, so that a program behaves alike at any size.
  if (launcher->size == 1 && launcher->name != Launcher::kMpirun) return false;
  return (mpi::Knows(*launcher) || GetContext().transport == kMpiTransport) && mpi::Load();
}

Links ConnectThroughMpi(const Connector& adopt, const std::optional<Launcher>& launcher) {
  const bool starts_mpi = !adopt && !mpi::IsRunning();
  const std::shared_ptr<Transport> link = adopt ? adopt() : mpi::ConnectWorld();
  const Transport::Position position = link->position();
  if (starts_mpi && position.size == 1 && IsOneOfMany(launcher)) {
    link->Disconnect();
    Throw<RuntimeError>(
        "this is rank {} by {}, which {} does not know, so each process would train alone. "
        "Use that MPI's own launcher, or `rankwise run`",
        launcher->rank, launcher->name, mpi::LibraryVersion());
  }
  if (starts_mpi) PlanSequel(*link);
  if (position.size == 1) return {link, link};
  // The monitor and the lanes use the transport from threads of their own. All ranks come to the
  // same decision, or throw the same error.
  const std::string option = GetContext().transport;
  const bool needs_sockets = option == kSocketTransport || !mpi::AllowsAnyThread();
  if (!HoldsOnAnyRank(*link, needs_sockets)) return {link, link};
  try {
    if (HoldsOnAnyRank(*link, option == kMpiTransport)) {
      Throw<RuntimeError>(
          "the option transport asks for MPI, but a rank asks for sockets, or its MPI was started "
          "without MPI_THREAD_MULTIPLE");
    }
    MpiMeeting meeting(*link);
    return {ConnectSockets(meeting, position.rank), link};
  } catch (const Error&) {
    link->Disconnect();
    throw;
  }
}

Links ConnectThroughStore(const Membership& membership, Seconds timeout) {
  CheckPlace(membership.rank, membership.size, "the caller");
  if (membership.size == 1) return {};
  if (!membership.store) Throw<ValueError>("a job of {} ranks needs a store", membership.size);
  RefuseDemandForMpi("the caller has given a store");
  StoreMeeting meeting(membership, timeout);
  return {ConnectSockets(meeting, membership.rank), nullptr};
}

Links ConnectAsLaunched(const std::optional<Launcher>& launcher, Seconds timeout) {
  if (!launcher) {
    RefuseUnreadablePlace();
    return {};
  }
  if (launcher->size == 1 && launcher->rank == 0) return {};
  RefuseDemandForMpi(mpi::HasEnded() ? "MPI has been finalized, and cannot start again"
                                     : fmt::format("{} cannot be loaded", mpi::LibraryName()));
  if (const std::optional<Sequel>& sequel = TheSequel()) {
    const Transport::Position& position = sequel->position;
    return position.size == 1 ? Links()
                              : MeetAt(sequel->point, position.rank, position.size, timeout);
  }
  if (!launcher->size) {
    Throw<RuntimeError>(
        "this process was started by {}, which tells the number of ranks to its own MPI alone. "
        "Start the job in another way, such as with `rankwise run` or plain mpiexec",
        launcher->name);
  }
  CheckPlace(launcher->rank, *launcher->size, launcher->name);
  const std::string attempt =
      launcher->name == Launcher::kRankwiseRun ? Variable("RESTART_COUNT") : "";
  return MeetAt(MeetingPoint::Of(*launcher, timeout), launcher->rank, *launcher->size, timeout,
                ParseInteger(attempt).value_or(0));
}

std::function<void()> ProgressOfIdleMpi(const Links& links) {
  if (links.mpi == nullptr || links.mpi == links.transport) return nullptr;
  return [link = links.mpi, any_thread = mpi::AllowsAnyThread(), own = std::this_thread::get_id()] {
    if ((any_thread || std::this_thread::get_id() == own) && mpi::IsRunning()) link->Progress();
  };
}

void Disconnect(const Links& links) {
  if (links.transport) links.transport->Disconnect();
  if (links.mpi && links.mpi != links.transport) links.mpi->Disconnect();
}

}  // namespace rankwise::internal
