#include "parallel/cpu/transport_pipe.h"

#include "parallel/cpu/collectives.h"

namespace rankwise::internal::mpi {
namespace {

constexpr int64_t kRecordBytes = sizeof(CallRecord);
constexpr int64_t kInlineBytes = 16 << 10;

}  // namespace

void TransportPipe::Start(const Transfer& transfer) {
  posted_ = 0;
  matched_ = transfer.call == nullptr;
  if (matched_) return PostData(transfer);
  if (!own_notice_) {
    own_notice_.emplace(kRecordBytes + (transfer.sending ? kInlineBytes : 0));
    peer_notice_.emplace(kRecordBytes + (transfer.sending ? 0 : kInlineBytes));
  }
  const CallRecord record(transfer.call->signature, transfer.call->site);
  const int64_t payload = transfer.sending && transfer.bytes <= kInlineBytes ? transfer.bytes : 0;
  std::memcpy(own_notice_->data(), &record, kRecordBytes);
  CopyBytes(own_notice_->data() + kRecordBytes, transfer.data, payload);
  peer_notice_->Receive(link_.From(transfer.sending ? kReadyTag : kOfferTag));
  own_notice_->Send(link_.To(transfer.sending ? kOfferTag : kReadyTag), kRecordBytes + payload);
}

Pipe::Progress TransportPipe::Advance(const Transfer& transfer) {
  if (!matched_) {
    if (!peer_notice_->Done() || !own_notice_->Done()) return Progress::kNone;
    if (Hash(PeerCall().signature) != Hash(transfer.call->signature)) return Progress::kMismatch;
    if (transfer.bytes <= kInlineBytes) {
      if (!transfer.sending) {
        CopyBytes(transfer.data, peer_notice_->data() + kRecordBytes, transfer.bytes);
      }
      return Progress::kDone;
    }
    matched_ = true;
  }
  if (!data_.Done()) return Progress::kNone;
  if (posted_ == transfer.bytes) return Progress::kDone;
  PostData(transfer);
  return Progress::kSome;
}

void TransportPipe::PostData(const Transfer& transfer) {
  const int64_t bytes = std::min(transfer.bytes - posted_, Request::kMaxBytes);
  if (transfer.sending) {
    data_.Send(link_.To(kDataTag), transfer.data + posted_, bytes);
  } else {
    data_.Receive(link_.From(kDataTag), transfer.data + posted_, bytes);
  }
  posted_ += bytes;
}

CallRecord TransportPipe::PeerCall() const {
  CallRecord record;
  std::memcpy(&record, peer_notice_->data(), kRecordBytes);
  return record;
}

}  // namespace rankwise::internal::mpi
