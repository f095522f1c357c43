#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace rankwise::internal {

// Messages with the same peer, direction and tag arrive in the order in which they were sent.
struct Route {
  int peer;  // A rank of the job.
  int tag;
};

// One send or receive at a time, on memory that it borrows. No function waits. Whatever goes wrong
// is thrown as a RuntimeError. A request that is destroyed while it is unfinished goes on, so its
// memory must then never be freed.
class Request {
 public:
  static constexpr int64_t kMaxBytes = int64_t{1} << 30;

  virtual ~Request() = default;

  virtual void Send(Route route, const std::byte* data, int64_t bytes) = 0;
  // The message may be shorter than `bytes`.
  virtual void Receive(Route route, std::byte* data, int64_t bytes) = 0;
  virtual bool Done() = 0;
  // Whether bytes have moved since this was last asked, if the transport can tell. A caller that
  // sleeps between polls then should not, since the transport's buffers are soon full.
  virtual bool HasMoved() { return false; }

  // Gives up, and returns whether the memory is free again. If it is not, the peer has a part to
  // play first, and this may be asked again. It throws nothing.
  virtual bool Cancel() = 0;
};

// Moves bytes between the ranks of a job. It knows nothing of groups or calls, and is safe on any
// thread.
class Transport {
 public:
  // Where this rank stands in the job and on its host.
  struct Position {
    int rank = 0;
    int size = 1;
    int host_leader = 0;  // The lowest rank on this host.
    int local_rank = 0;
    int local_size = 1;
  };

  virtual ~Transport() = default;

  virtual const Position& position() const = 0;
  virtual int max_tag() const = 0;

  virtual std::unique_ptr<Request> NewRequest() = 0;

  // From now on, takes in and drops what arrives with this tag, so that its senders can finish.
  virtual void Discard(int tag) = 0;

  // Notices are short messages that need no receive. One to a lost peer is dropped.
  virtual void Notify(int rank, std::string notice) = 0;
  virtual std::vector<std::string> TakeNotices() = 0;

  // The ranks whose connection has broken. Silence never puts a rank on this list.
  virtual std::vector<int> LostPeers() const = 0;

  // During start-up, a peer with no route to it counts as lost, since a setting is likely to be
  // wrong. After this call, having no route is taken for an outage, and the peer is tried again.
  virtual void NoteStarted() {}

  // Moves notices and discarded messages. It throws nothing.
  virtual void Progress() = 0;

  // The orderly end, for when all ranks are known to be making this call. It may block on them.
  // A job that has failed leaves it out.
  virtual void Disconnect() = 0;
};

// A request with a buffer of its own, which can therefore be destroyed at any time.
class OwnedMessage {
 public:
  OwnedMessage(Transport& transport, int64_t capacity)
      : buffer_(std::make_unique_for_overwrite<std::byte[]>(capacity)),
        capacity_(capacity),
        request_(transport.NewRequest()) {}

  ~OwnedMessage() {
    // NOLINTNEXTLINE(bugprone-unused-return-value): The transport keeps the buffer.
    if (!request_->Cancel()) static_cast<void>(buffer_.release());
  }

  std::byte* data() const { return buffer_.get(); }
  int64_t capacity() const { return capacity_; }

  void Send(Route route, int64_t bytes) { request_->Send(route, data(), bytes); }
  void Receive(Route route) { request_->Receive(route, data(), capacity_); }
  bool Done() { return request_->Done(); }

 private:
  std::unique_ptr<std::byte[]> buffer_;
  int64_t capacity_;
  std::unique_ptr<Request> request_;
};

}  // namespace rankwise::internal
