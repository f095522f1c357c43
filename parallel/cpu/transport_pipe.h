#pragma once

#include <memory>
#include <optional>

#include "parallel/cpu/pipe.h"
#include "parallel/transport/tags.h"
#include "parallel/transport/transport.h"

namespace rankwise::internal {

// How this rank reaches one member of a group through the transport.
struct Link {
  Route To(GroupTag tag) const { return {peer, peer_base + tag}; }
  Route From(GroupTag tag) const { return {peer, own_base + tag}; }

  int peer;
  int own_base;
  int peer_base;
};

// A pipe through the transport. For a user's transfer both ends first exchange headers, so that
// each sees a mismatch for itself and the transport is lent no buffer that the peer may never take.
// A short message travels with the sender's header.
class TransportPipe final : public Pipe {
 public:
  TransportPipe(Transport& transport, const Link& link, Track track);

  void Start(const Transfer& transfer) override;
  Progress Advance(const Transfer& transfer) override;
  bool PeerHasStarted() override;
  CallRecord PeerCall() const override;
  bool PeerIsDone() const override { return true; }
  bool Cancel() override { return data_->Cancel(); }

 private:
  struct Tags {
    GroupTag offer;  // The sender's header.
    GroupTag ready;  // The receiver's.
    GroupTag data;
  };
  static Tags TagsOf(Track track);

  void ExpectPeerHeader(bool sending);
  void StartData(const Transfer& transfer);

  Transport& transport_;
  Link link_;
  Tags tags_;
  std::optional<OwnedMessage> own_header_;
  std::optional<OwnedMessage> peer_header_;
  std::unique_ptr<Request> data_;
  bool expects_peer_header_ = false;
  bool matched_ = false;
  int64_t started_bytes_ = 0;
};

}  // namespace rankwise::internal
