#pragma once

#include <list>
#include <set>
#include <span>
#include <utility>

#include "context/mutex.h"
#include "parallel/transport/mpi/mpi_request.h"
#include "parallel/transport/transport.h"

namespace rankwise::internal::mpi {

// The transport among the ranks of a communicator of the program's.
std::shared_ptr<Transport> Connect(MPI_Comm comm);

// Finalizes MPI, unless that has begun.
void Finalize();

// Throws an error that names `what`, unless the level that MPI was started at allows this thread.
void RequireAllowedThread(std::string_view what);

// Works on private duplicates of a communicator: one for requests, and one for notices. Without
// MPI_THREAD_MULTIPLE it serves only for meeting, on the thread that makes the job.
class MpiTransport final : public Transport {
 public:
  // Collective. With `finalizes`, Disconnect() ends MPI too.
  MpiTransport(MPI_Comm comm, bool finalizes);

  const Position& position() const override { return position_; }
  int max_tag() const override { return max_tag_; }

  std::unique_ptr<Request> NewRequest() override { return std::make_unique<MpiRequest>(data_); }
  void Discard(int tag) override;

  void Notify(int rank, std::string notice) override;
  std::vector<std::string> TakeNotices() override;
  std::vector<int> LostPeers() const override;
  void Progress() override;
  void Disconnect() override;

  // A communicator for the program's own use. It is collective among `ranks`, and blocks.
  MPI_Comm NewCommunicator(std::span<const int> ranks) const;

 private:
  // A notice or a discarded message that is under way.
  struct Parcel {
    Parcel(MPI_Comm comm, int peer, std::string bytes)
        : peer(peer), bytes(std::make_unique<std::string>(std::move(bytes))), request(comm) {}
    ~Parcel();

    std::byte* data() const { return reinterpret_cast<std::byte*>(bytes->data()); }

    int peer;
    std::unique_ptr<std::string> bytes;
    MpiRequest request;
  };

  void Move() RW_REQUIRES(mutex_);
  static void ReceiveArrivals(MPI_Comm comm, int tag, std::list<Parcel>& parcels);

  const bool finalizes_;
  Position position_;
  int max_tag_ = 32767;  // The least that the standard allows.
  MPI_Comm data_ = MPI_COMM_NULL;
  MPI_Comm notices_ = MPI_COMM_NULL;
  MPI_Comm parent_ = MPI_COMM_NULL;  // MPI_Comm_create_group sends messages of its own on it.

  mutable Mutex mutex_;
  bool disconnected_ RW_GUARDED_BY(mutex_) = false;
  std::vector<std::pair<int, std::string>> unsent_ RW_GUARDED_BY(mutex_);
  std::list<Parcel> sending_ RW_GUARDED_BY(mutex_);
  std::list<Parcel> receiving_ RW_GUARDED_BY(mutex_);
  std::vector<std::string> received_ RW_GUARDED_BY(mutex_);
  std::set<int> discarded_tags_ RW_GUARDED_BY(mutex_);
  std::list<Parcel> discarding_ RW_GUARDED_BY(mutex_);
  std::set<int> lost_ RW_GUARDED_BY(mutex_);
};

}  // namespace rankwise::internal::mpi
