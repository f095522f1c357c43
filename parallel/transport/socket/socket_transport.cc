#include "parallel/transport/socket/socket_transport.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "context/launcher.h"
#include "context/log.h"
#include "parallel/transport/exchange.h"

namespace rankwise::internal::sockets {
namespace {

// A short message arrives here with its header, in one system call.
constexpr size_t kScratchBytes = 16 << 10;
// A wait for one peer also serves the other connections, on which that peer may depend.
constexpr auto kSweepEvery = std::chrono::microseconds(30);
// A long transfer returns to its caller this often, who may have to give up.
constexpr auto kLongestTurn = std::chrono::milliseconds(20);

// The lowest rank of a group hears from every member, and the usual soft limit is 1,024.
void MakeRoomForSockets(int ranks) {
  rlimit limit{};
  const rlim_t wanted = 768 + 2 * static_cast<rlim_t>(ranks);
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted) return;
  limit.rlim_cur = std::min(wanted, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

iovec VectorOf(std::span<const std::byte> bytes) {
  return {const_cast<std::byte*>(bytes.data()), bytes.size()};
}

msghdr MessageOf(std::span<iovec> parts) {
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  return message;
}

bool WouldBlock() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

class SocketTransport::SocketRequest final : public Request {
 public:
  explicit SocketRequest(std::shared_ptr<SocketTransport> transport)
      : transport_(std::move(transport)) {}
  ~SocketRequest() override { Cancel(); }

  void Send(Route route, const std::byte* data, int64_t bytes) override {
    const Lock lock(transport_->mutex_);
    peer_ = &transport_->Reach(route.peer);
    send_ = peer_->outbox.Add(route.tag, {data, static_cast<size_t>(bytes)});
    transport_->Write(*peer_);
    if (send_->done) send_ = nullptr;
  }

  void Receive(Route route, std::byte* data, int64_t bytes) override {
    const Lock lock(transport_->mutex_);
    peer_ = &transport_->Reach(route.peer);
    receive_ = peer_->inbox.Receive(route.tag, {data, static_cast<size_t>(bytes)});
  }

  bool Done() override {
    if (!send_ && !receive_) return true;
    if (!transport_->Advance(*peer_, send_ ? send_->done : receive_->done)) return false;
    send_ = nullptr;
    const std::shared_ptr<Incoming> message = std::exchange(receive_, nullptr);
    if (message && message->bytes > message->memory.size()) {
      Throw<RuntimeError>("rank {} sent {} bytes where at most {} were due", peer_->rank,
                          message->bytes, message->memory.size());
    }
    return true;
  }

  bool HasMoved() override {
    const Lock lock(transport_->mutex_);
    const size_t mark = send_ ? send_->rest.size() : receive_ ? receive_->bytes : mark_;
    return std::exchange(mark_, mark) != mark;
  }

  // A send goes on from a copy, so even a frozen peer cannot hold on to this rank's memory.
  bool Cancel() override {
    if (!send_ && !receive_) return true;
    const Lock lock(transport_->mutex_);
    try {
      if (send_ && !peer_->loss) send_->Keep();
    } catch (const std::bad_alloc&) {
      return false;
    }
    if (receive_) peer_->inbox.Cancel(receive_);
    send_ = nullptr;
    receive_ = nullptr;
    return true;
  }

 private:
  const std::shared_ptr<SocketTransport> transport_;
  Peer* peer_ = nullptr;
  std::shared_ptr<Outgoing> send_;
  std::shared_ptr<Incoming> receive_;
  size_t mark_ = 0;
};

SocketTransport::SocketTransport(const Credentials& credentials, const Position& position)
    : position_(position), scratch_(kScratchBytes) {
  MakeRoomForSockets(position.size);
  maker_.emplace(credentials,
                 SocketMaker::Callbacks{std::bind_front(&SocketTransport::OnConnected, this),
                                        std::bind_front(&SocketTransport::OnFailed, this)});
}

void SocketTransport::SetAddresses(std::map<int, Address> addresses) {
  const Lock lock(mutex_);
  addresses_ = std::move(addresses);
}

std::string SocketTransport::DialingFaults(int peer) const {
  const Lock lock(mutex_);
  const auto found = peers_.find(peer);
  return found == peers_.end() ? "" : found->second.dialing_faults;
}

std::unique_ptr<Request> SocketTransport::NewRequest() {
  return std::make_unique<SocketRequest>(shared_from_this());
}

SocketTransport::Peer& SocketTransport::PeerOf(int rank) {
  return peers_.try_emplace(rank, rank, shared_).first->second;
}

// A receive dials too, so that the death of any awaited peer shows.
SocketTransport::Peer& SocketTransport::Reach(int rank) {
  Peer& peer = PeerOf(rank);
  if (peer.socket || peer.loss || peer.dialed) return peer;
  if (disconnected_) {
    Lose(peer, "the job has ended");
  } else if (const auto address = addresses_.find(rank); address != addresses_.end()) {
    peer.dialed = true;
    maker_->Dial(rank, address->second);
  }
  return peer;
}

void SocketTransport::OnConnected(int rank, std::unique_ptr<OwnedSocket> socket) {
  const Lock lock(mutex_);
  Peer& peer = PeerOf(rank);
  if (peer.loss || disconnected_) return;
  peer.socket = std::move(socket);
  peer.dialing_faults.clear();
  while (Write(peer)) {
  }
}

void SocketTransport::OnFailed(int rank, std::string why, bool gives_up) {
  const Lock lock(mutex_);
  Peer& peer = PeerOf(rank);
  peer.dialing_faults = std::move(why);
  if (!gives_up) return;
  peer.loss = Message("rank {} on {} cannot reach rank {}{}", position_.rank, HostName(), rank,
                      peer.dialing_faults);
}

void SocketTransport::Lose(Peer& peer, std::string_view why) {
  peer.socket = nullptr;
  peer.loss = Message("rank {} on {} has lost its connection to rank {}: {}", position_.rank,
                      HostName(), peer.rank, why);
}

bool SocketTransport::Write(Peer& peer) {
  if (!peer.socket || peer.outbox.empty()) return false;
  const auto [header, body] = peer.outbox.Next();
  iovec parts[] = {VectorOf(header), VectorOf(body)};
  const msghdr message = MessageOf(parts);
  const ssize_t written = sendmsg(peer.socket->descriptor(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (written > 0) {
    peer.outbox.NoteWritten(written);
  } else if (!WouldBlock()) {
    const std::string why = std::strerror(errno);
    while (Read(peer)) {  // What the peer sent before it went still counts.
    }
    if (!peer.loss) Lose(peer, why);
  }
  return written > 0;
}

bool SocketTransport::Read(Peer& peer) {
  if (!peer.socket) return false;
  const std::span<std::byte> destination = peer.inbox.Destination();
  iovec parts[] = {VectorOf(destination), VectorOf(scratch_)};
  msghdr message = MessageOf(parts);
  const int descriptor = peer.socket->descriptor();
  const ssize_t count = destination.empty()
                            ? recv(descriptor, scratch_.data(), scratch_.size(), MSG_DONTWAIT)
                            : recvmsg(descriptor, &message, MSG_DONTWAIT);
  if (count == 0) Lose(peer, "its process has closed it");
  if (count < 0 && !WouldBlock()) Lose(peer, std::strerror(errno));
  if (count <= 0) return false;
  const size_t placed = std::min<size_t>(count, destination.size());
  peer.inbox.NotePlaced(placed);
  if (!peer.inbox.Read(std::span(scratch_).first(count - placed)))
    Lose(peer, "what it sent is no frame");
  return true;
}

bool SocketTransport::Sweep(bool all) {
  polled_.clear();
  polled_peers_.clear();
  for (auto& [rank, peer] : peers_) {
    const int events =
        (all || peer.inbox.IsAwaited() ? POLLIN : 0) | (peer.outbox.empty() ? 0 : POLLOUT);
    if (!peer.socket || events == 0) continue;
    polled_.push_back({peer.socket->descriptor(), static_cast<int16_t>(events), 0});
    polled_peers_.push_back(&peer);
  }
  if (poll(polled_.data(), polled_.size(), 0) <= 0) return false;
  bool moved = false;
  for (size_t i = 0; i < polled_.size(); ++i) {
    if ((polled_[i].revents & POLLOUT) != 0) moved |= Write(*polled_peers_[i]);
    if ((polled_[i].revents & ~POLLOUT) != 0) moved |= Read(*polled_peers_[i]);
  }
  return moved;
}

// The lock is let go after each step, so that other threads' messages get their turn.
bool SocketTransport::Advance(Peer& peer, const bool& done) {
  for (Clock::time_point limit = Clock::time_point::max();;) {
    const Lock lock(mutex_);
    if (done) return true;
    bool moved = Write(peer);
    if (!done && peer.inbox.IsAwaited()) moved |= Read(peer);
    if (done) return true;
    if (peer.loss) throw PeerError(*peer.loss);
    const Clock::time_point now = Clock::now();
    if (now >= next_sweep_) {
      // A lone connection has just been served, and a sweep would only delay its next message.
      if (peers_.size() > 1) moved |= Sweep(/*all=*/false);
      next_sweep_ = now + kSweepEvery;
    }
    limit = std::min(limit, now + kLongestTurn);
    if (done || !moved || now >= limit) return done;
  }
}

void SocketTransport::Discard(int tag) {
  const Lock lock(mutex_);
  shared_.discarded_tags.insert(tag);
  for (auto& [rank, peer] : peers_) peer.inbox.DropStashed(tag);
}

void SocketTransport::Notify(int rank, std::string notice) {
  const Lock lock(mutex_);
  if (rank == position_.rank) return shared_.notices.push_back(std::move(notice));
  Peer& peer = Reach(rank);
  if (peer.loss) return;
  peer.outbox.AddNotice(notice);
  Write(peer);
}

std::vector<std::string> SocketTransport::TakeNotices() {
  const Lock lock(mutex_);
  return std::exchange(shared_.notices, {});
}

std::vector<int> SocketTransport::LostPeers() const {
  const Lock lock(mutex_);
  std::vector<int> lost;
  for (const auto& [rank, peer] : peers_) {
    if (peer.loss) lost.push_back(rank);
  }
  return lost;
}

void SocketTransport::NoteStarted() {
  const Lock lock(mutex_);
  for (auto& [rank, address] : addresses_) address.outlasts_outages = true;
}

void SocketTransport::Progress() {
  const Clock::time_point limit = Clock::now() + kLongestTurn;
  for (bool moved = true; moved && Clock::now() < limit;) {
    const Lock lock(mutex_);
    moved = Sweep(/*all=*/true);
  }
}

// After the barrier no rank watches its connections any more. Each then reads to the end of what
// its peers send, since closing with bytes unread could make the kernel drop its own last ones.
void SocketTransport::Disconnect() {
  constexpr auto kPeersGet = std::chrono::seconds(5);
  try {
    if (LostPeers().empty()) AllGatherTexts(this, "");
  } catch (const PeerError&) {  // NOLINT(bugprone-empty-catch): No call needs that peer any more.
  }
  Lock lock(mutex_);
  disconnected_ = true;
  for (auto& [rank, peer] : peers_) {
    peer.outbox = {};
    if (peer.socket) shutdown(peer.socket->descriptor(), SHUT_WR);
  }
  const auto is_open = [](const auto& entry) { return entry.second.socket != nullptr; };
  const Clock::time_point limit = Clock::now() + kPeersGet;
  for (Backoff backoff(Backoff::Style::kSleep);
       std::ranges::any_of(peers_, is_open) && Clock::now() < limit;) {
    if (!Sweep(/*all=*/true)) backoff.Pause();
  }
  for (auto& [rank, peer] : peers_) Lose(peer, "the job has ended");
  lock.unlock();
  maker_.reset();
}

}  // namespace rankwise::internal::sockets
