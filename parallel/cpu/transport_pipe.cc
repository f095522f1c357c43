#include "parallel/cpu/transport_pipe.h"

#include "parallel/cpu/collectives.h"

namespace rankwise::internal {
namespace {

constexpr int64_t kRecordBytes = sizeof(CallRecord);
constexpr int64_t kInlineBytes = 16 << 10;

}  // namespace

TransportPipe::TransportPipe(Transport& transport, const Link& link, Track track)
    : transport_(transport), link_(link), tags_(TagsOf(track)), data_(transport.NewRequest()) {}

TransportPipe::Tags TransportPipe::TagsOf(Track track) {
  if (track == Track::kInOrder) return {kOfferTag, kReadyTag, kDataTag};
  if (track == Track::kTagged) return {kTaggedOfferTag, kTaggedReadyTag, kTaggedDataTag};
  return {kNoteTag, kNoteTag, kNoteTag};  // Notes have no headers.
}

void TransportPipe::ExpectPeerHeader(bool sending) {
  if (!own_header_) {
    own_header_.emplace(transport_, kRecordBytes + (sending ? kInlineBytes : 0));
    peer_header_.emplace(transport_, kRecordBytes + (sending ? 0 : kInlineBytes));
  }
  if (!std::exchange(expects_peer_header_, true))
    peer_header_->Receive(link_.From(sending ? tags_.ready : tags_.offer));
}

bool TransportPipe::PeerHasStarted() {
  ExpectPeerHeader(/*sending=*/false);
  return peer_header_->Done();
}

void TransportPipe::Start(const Transfer& transfer) {
  started_bytes_ = 0;
  matched_ = transfer.call == nullptr;
  if (matched_) return StartData(transfer);
  ExpectPeerHeader(transfer.sending);
  const CallRecord record(transfer.call->signature, transfer.call->site);
  const int64_t payload = transfer.sending && transfer.bytes <= kInlineBytes ? transfer.bytes : 0;
  std::memcpy(own_header_->data(), &record, kRecordBytes);
  CopyBytes(own_header_->data() + kRecordBytes, transfer.data, payload);
  own_header_->Send(link_.To(transfer.sending ? tags_.offer : tags_.ready), kRecordBytes + payload);
}

Pipe::Progress TransportPipe::Advance(const Transfer& transfer) {
  if (!matched_) {
    if (!peer_header_->Done() || !own_header_->Done()) return Progress::kNone;
    expects_peer_header_ = false;
    if (Hash(PeerCall().signature) != Hash(transfer.call->signature)) return Progress::kMismatch;
    if (transfer.bytes <= kInlineBytes) {
      if (!transfer.sending) {
        CopyBytes(transfer.data, peer_header_->data() + kRecordBytes, transfer.bytes);
      }
      return Progress::kDone;
    }
    matched_ = true;
  }
  if (!data_->Done()) return data_->HasMoved() ? Progress::kSome : Progress::kNone;
  if (started_bytes_ == transfer.bytes) return Progress::kDone;
  StartData(transfer);
  return Progress::kSome;
}

void TransportPipe::StartData(const Transfer& transfer) {
  const int64_t bytes = std::min(transfer.bytes - started_bytes_, Request::kMaxBytes);
  if (transfer.sending) {
    data_->Send(link_.To(tags_.data), transfer.data + started_bytes_, bytes);
  } else {
    data_->Receive(link_.From(tags_.data), transfer.data + started_bytes_, bytes);
  }
  started_bytes_ += bytes;
}

CallRecord TransportPipe::PeerCall() const {
  CallRecord record;
  std::memcpy(&record, peer_header_->data(), kRecordBytes);
  return record;
}

}  // namespace rankwise::internal
