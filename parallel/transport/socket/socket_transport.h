#pragma once

#include <poll.h>

#include <climits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "context/mutex.h"
#include "parallel/transport/socket/inbox.h"
#include "parallel/transport/socket/outbox.h"
#include "parallel/transport/socket/socket_maker.h"
#include "parallel/transport/transport.h"
#include "runtime/backoff.h"

namespace rankwise::internal::sockets {

// One connection with each peer that this rank has sent to or awaited, made at that moment. The
// threads that poll requests move the bytes themselves, so a message wakes no other thread.
class SocketTransport final : public Transport,
                              public std::enable_shared_from_this<SocketTransport> {
 public:
  SocketTransport(const Credentials& credentials, const Position& position);

  SocketMaker& maker() { return *maker_; }  // To listen with.
  // By rank. A peer that has none is never dialed, and must dial this rank.
  void SetAddresses(std::map<int, Address> addresses);
  // What has gone wrong in dialing `peer`, as indented lines. It is empty once they are connected.
  std::string DialingFaults(int peer) const;

  const Position& position() const override { return position_; }
  int max_tag() const override { return INT_MAX; }

  std::unique_ptr<Request> NewRequest() override;
  void Discard(int tag) override;

  void Notify(int rank, std::string notice) override;
  std::vector<std::string> TakeNotices() override;
  std::vector<int> LostPeers() const override;
  void NoteStarted() override;
  void Progress() override;
  void Disconnect() override;

 private:
  class SocketRequest;

  struct Peer {
    Peer(int rank, Inbox::Shared& shared) : rank(rank), inbox(shared) {}

    const int rank;
    std::unique_ptr<OwnedSocket> socket;
    Inbox inbox;
    Outbox outbox;
    bool dialed = false;
    std::string dialing_faults;
    std::optional<std::string> loss;  // The error for requests that need it.
  };

  Peer& PeerOf(int rank) RW_REQUIRES(mutex_);
  Peer& Reach(int rank) RW_REQUIRES(mutex_);
  void OnConnected(int rank, std::unique_ptr<OwnedSocket> socket);
  void OnFailed(int rank, std::string why, bool gives_up);
  void Lose(Peer& peer, std::string_view why) RW_REQUIRES(mutex_);

  // Each makes at most one system call, and returns whether any bytes moved.
  bool Write(Peer& peer) RW_REQUIRES(mutex_);
  bool Read(Peer& peer) RW_REQUIRES(mutex_);

  // Moves what it can on the connections that requests wait for, or on all.
  bool Sweep(bool all) RW_REQUIRES(mutex_);
  // Works toward a request with `peer`, and returns whether it is `done`.
  bool Advance(Peer& peer, const bool& done);

  const Position position_;
  mutable Mutex mutex_;
  std::map<int, Address> addresses_ RW_GUARDED_BY(mutex_);
  Inbox::Shared shared_ RW_GUARDED_BY(mutex_);
  std::map<int, Peer> peers_ RW_GUARDED_BY(mutex_);  // None is ever removed.
  std::vector<std::byte> scratch_ RW_GUARDED_BY(mutex_);
  std::vector<pollfd> polled_ RW_GUARDED_BY(mutex_);
  std::vector<Peer*> polled_peers_ RW_GUARDED_BY(mutex_);
  Clock::time_point next_sweep_ RW_GUARDED_BY(mutex_);
  bool disconnected_ RW_GUARDED_BY(mutex_) = false;
  std::optional<SocketMaker> maker_;  // It ends first, since its thread uses the rest.
};

}  // namespace rankwise::internal::sockets
