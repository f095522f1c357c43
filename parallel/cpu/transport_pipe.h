#pragma once

#include <optional>

#include "parallel/cpu/pipe.h"
#include "parallel/transport/mpi/mpi_request.h"
#include "parallel/transport/mpi/mpi_transport.h"

namespace rankwise::internal::mpi {

// How this rank reaches one member of a group.
struct Link {
  Route To(Tag tag) const { return {comm, peer, peer_base + tag}; }
  Route From(Tag tag) const { return {comm, peer, own_base + tag}; }

  MPI_Comm comm;
  int peer;
  int own_base;
  int peer_base;
};

// A pipe through MPI. For a user's transfer both ends first exchange notices, so that each sees a
// mismatch for itself and MPI is lent no buffer that the peer may never take. A short message
// travels in the sender's notice.
class TransportPipe final : public Pipe {
 public:
  explicit TransportPipe(const Link& link) : link_(link) {}

  void Start(const Transfer& transfer) override;
  Progress Advance(const Transfer& transfer) override;
  CallRecord PeerCall() const override;
  bool Drained() const override { return true; }

 private:
  void PostData(const Transfer& transfer);

  Link link_;
  std::optional<Message> own_notice_;
  std::optional<Message> peer_notice_;
  Request data_;
  bool matched_ = false;
  int64_t posted_ = 0;
};

}  // namespace rankwise::internal::mpi
