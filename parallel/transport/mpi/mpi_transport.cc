#include "parallel/transport/mpi/mpi_transport.h"

#include "parallel/transport/exchange.h"
#include "parallel/transport/mpi/mpi_library.h"
#include "rankwise/context/error.h"

namespace rankwise::internal::mpi {
namespace {

// Returns whether `action` ran without an error of MPI's.
template <class Action>
bool Succeeds(const Action& action) {
  try {
    action();
    return true;
  } catch (const RuntimeError&) {
    return false;
  }
}

}  // namespace

MpiTransport::MpiTransport(MPI_Comm comm, bool finalizes) : finalizes_(finalizes) {
  MPI_Comm_rank(comm, &position_.rank);
  MPI_Comm_size(comm, &position_.size);
  for (MPI_Comm* copy : {&data_, &notices_, &parent_}) {
    Check(MPI_Comm_dup(comm, copy), "MPI_Comm_dup");
    MPI_Comm_set_errhandler(*copy, MPI_ERRORS_RETURN);
  }

  MPI_Comm host = MPI_COMM_NULL;
  Check(MPI_Comm_split_type(data_, MPI_COMM_TYPE_SHARED, position_.rank, MPI_INFO_NULL, &host),
        "MPI_Comm_split_type");
  MPI_Comm_rank(host, &position_.local_rank);
  MPI_Comm_size(host, &position_.local_size);
  position_.host_leader = position_.rank;
  Check(MPI_Bcast(&position_.host_leader, 1, MPI_INT, 0, host), "MPI_Bcast");
  MPI_Comm_free(&host);

  int* max_tag = nullptr;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&max_tag), &found);
  if (found != 0) max_tag_ = *max_tag;
}

MpiTransport::Parcel::~Parcel() {
  // NOLINTNEXTLINE(bugprone-unused-return-value): MPI keeps the bytes.
  if (!request.Cancel()) static_cast<void>(bytes.release());
}

void MpiTransport::Discard(int tag) {
  const Lock lock(mutex_);
  discarded_tags_.insert(tag);
}

void MpiTransport::Notify(int rank, std::string notice) {
  const Lock lock(mutex_);
  if (!disconnected_ && !lost_.contains(rank)) unsent_.emplace_back(rank, std::move(notice));
}

std::vector<std::string> MpiTransport::TakeNotices() {
  const Lock lock(mutex_);
  return std::exchange(received_, {});
}

std::vector<int> MpiTransport::LostPeers() const {
  const Lock lock(mutex_);
  return {lost_.begin(), lost_.end()};
}

void MpiTransport::Progress() {
  const Lock lock(mutex_);
  if (!disconnected_) Move();
}

void MpiTransport::Move() {
  for (auto& [rank, notice] : std::exchange(unsent_, {})) {
    Parcel& parcel = sending_.emplace_back(notices_, rank, std::move(notice));
    const auto send = [&] {
      parcel.request.Send({parcel.peer, 0}, parcel.data(), std::ssize(*parcel.bytes));
    };
    if (!Succeeds(send)) lost_.insert(rank);
  }
  ReceiveArrivals(notices_, 0, receiving_);
  for (const int tag : discarded_tags_) ReceiveArrivals(data_, tag, discarding_);

  for (std::list<Parcel>* parcels : {&sending_, &receiving_, &discarding_}) {
    for (auto parcel = parcels->begin(); parcel != parcels->end();) {
      bool done = false;
      const bool broken = !Succeeds([&] { done = parcel->request.Done(); });
      if (broken) lost_.insert(parcel->peer);
      if (done && parcels == &receiving_) received_.push_back(std::move(*parcel->bytes));
      parcel = done || broken ? parcels->erase(parcel) : std::next(parcel);
    }
  }
}

void MpiTransport::ReceiveArrivals(MPI_Comm comm, int tag, std::list<Parcel>& parcels) {
  // A probe that finds nothing also lets MPI take in what has arrived, so it takes two to be sure.
  for (int misses = 0; misses < 2;) {
    int found = 0;
    MPI_Status status;
    if (MPI_Iprobe(MPI_ANY_SOURCE, tag, comm, &found, &status) != MPI_SUCCESS) return;
    misses = found != 0 ? 0 : misses + 1;
    if (found == 0) continue;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    Parcel& parcel = parcels.emplace_back(comm, status.MPI_SOURCE, std::string(bytes, '\0'));
    if (Succeeds([&] { parcel.request.Receive({parcel.peer, tag}, parcel.data(), bytes); }))
      continue;
    parcels.pop_back();
    return;
  }
}

void MpiTransport::Disconnect() {
  if (!IsRunning() || !AllowsThisThread()) return;
  // mpirun itself can hang if some ranks are in MPI_Finalize when another is ended.
  // Below MPI_THREAD_MULTIPLE, a peer may have returned above.
  if (AllowsAnyThread() || finalizes_) AllGatherTexts(this, "");
  Lock lock(mutex_);
  disconnected_ = true;
  sending_.clear();
  receiving_.clear();
  discarding_.clear();
  // Messages that are still on their way must not turn up on a later communicator, which could get
  // the identifier of one that is freed. There may always be such notices.
  if (discarded_tags_.empty()) MPI_Comm_free(&data_);
  lock.unlock();
  MPI_Comm_free(&parent_);
  if (finalizes_) Finalize();
}

MPI_Comm MpiTransport::NewCommunicator(std::span<const int> ranks) const {
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group members = MPI_GROUP_NULL;
  MPI_Comm_group(parent_, &all);
  MPI_Group_incl(all, static_cast<int>(ranks.size()), ranks.data(), &members);
  MPI_Comm comm = MPI_COMM_NULL;
  const int code = MPI_Comm_create_group(parent_, members, /*tag=*/0, &comm);
  MPI_Group_free(&members);
  MPI_Group_free(&all);
  Check(code, "MPI_Comm_create_group");
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL);  // As callers of MPI expect.
  return comm;
}

}  // namespace rankwise::internal::mpi
