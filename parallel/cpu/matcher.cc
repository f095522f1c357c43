#include "parallel/cpu/matcher.h"

#include <cstring>

#include "parallel/health/mismatch_report.h"

namespace rankwise::internal {

Matcher::Matcher(Pipes* pipes, int rank, int size) : pipes_(pipes), rank_(rank), size_(size) {}

Matcher::~Matcher() {
  // NOLINTNEXTLINE(bugprone-unused-return-value): The transport keeps the notes.
  if (pipes_ != nullptr && !pipes_->CancelNotes()) static_cast<void>(notes_.release());
}

void Matcher::Start(Transfer& transfer, GroupStatus& group) {
  // Naming the only other member lets the monitor notice if that one leaves.
  if (transfer.peer == kAnyPeer && size_ == 2) transfer.peer = 1 - rank_;
  const int32_t tag = transfer.call->signature.tag;
  const int peer = transfer.peer;
  transfer.track = tag == 0 ? Track::kInOrder : Track::kTagged;
  if (tag == 0 && peer != rank_ && peer != kAnyPeer) return StartInPipe(transfer, group);

  if (tag != 0 && peer != kAnyPeer) Listen(peer);
  if (tag != 0 && peer == kAnyPeer && std::ssize(notes_->incoming) < size_ - 1) {
    for (int member = 0; member < size_; ++member) Listen(member);
  }
  if (transfer.sending) {
    sends_.emplace(Key{tag, peer}, &transfer);
    peer == rank_ ? HandleOffer(tag, peer, group) : Tell(peer, {Note::Type::kOffer, tag});
  } else if (const auto offer = FindOffer(tag, peer); offer != offers_.end()) {
    Accept(transfer, offers_.extract(offer).value().second, group);
  } else {
    receives_.emplace(Key{tag, peer}, &transfer);
  }
}

bool Matcher::Advance(GroupStatus& group, std::vector<const Transfer*>& finished) {
  const auto hand_on_users_transfers = [&] {
    std::erase_if(ended_, [&](const Transfer* transfer) {
      if (transfer->track != Track::kNotes) finished.push_back(transfer);
      return transfer->track != Track::kNotes;
    });
  };
  bool advanced = ClaimUntaggedSend(group);
  try {
    advanced |= pipes_ != nullptr && pipes_->Advance(group, &ended_);
  } catch (...) {
    hand_on_users_transfers();  // These have their data, whatever has become of another.
    throw;
  }
  hand_on_users_transfers();

  for (const Transfer* transfer : std::exchange(ended_, {})) {
    if (transfer->sending) {
      notes_->outgoing.erase(transfer->owner);
      continue;
    }
    const int peer = transfer->peer;
    NoteInFlight& entry = notes_->incoming.at(peer);
    const Note note = entry.note;
    StartNote(entry, peer, /*sending=*/false);
    if (note.type == Note::Type::kOffer) {
      HandleOffer(note.tag, peer, group);
    } else if (Transfer* const send = TakeOldest(sends_, {note.tag, peer})) {
      ++matches_;
      StartInPipe(*send, group);
    }
  }
  return advanced;
}

Transfer* Matcher::TakeOldest(Waiting& waiting, Key key) {
  const auto oldest = waiting.lower_bound(key);
  if (oldest == waiting.end() || oldest->first != key) return nullptr;
  return waiting.extract(oldest).mapped();
}

std::multiset<Matcher::Key>::iterator Matcher::FindOffer(int32_t tag, int peer) {
  if (peer != kAnyPeer) return offers_.find({tag, peer});
  for (const int first : {last_sender_ + 1, 0}) {
    auto offer = offers_.lower_bound({tag, first});
    if (offer != offers_.end() && *offer == Key{tag, rank_}) offer = offers_.upper_bound(*offer);
    if (offer != offers_.end() && offer->first == tag) return offer;
  }
  return offers_.end();
}

void Matcher::HandleOffer(int32_t tag, int peer, GroupStatus& group) {
  Transfer* receive = TakeOldest(receives_, {tag, peer});
  if (receive == nullptr && peer != rank_) receive = TakeOldest(receives_, {tag, kAnyPeer});
  if (receive == nullptr) {
    offers_.emplace(tag, peer);
  } else {
    Accept(*receive, peer, group);
  }
}

void Matcher::Accept(Transfer& receive, int peer, GroupStatus& group) {
  ++matches_;
  if (peer == rank_) return CopyToSelf(receive, group);
  if (std::exchange(receive.peer, peer) == kAnyPeer) last_sender_ = peer;
  if (receive.track == Track::kTagged)
    Tell(peer, {Note::Type::kAcceptance, receive.call->signature.tag});
  StartInPipe(receive, group);
}

void Matcher::CopyToSelf(Transfer& receive, const GroupStatus& group) {
  const CallData& to = *receive.call;
  Transfer& send = *TakeOldest(sends_, {to.signature.tag, rank_});
  const CallData& from = *send.call;
  if (Hash(from.signature) != Hash(to.signature)) {
    throw MismatchError(
        ReportTransferMismatch(group, rank_, {to.signature, to.site}, {from.signature, from.site}));
  }
  if (send.bytes > 0) std::memmove(receive.data, send.data, send.bytes);
  send.done = receive.done = true;
  ended_.insert(ended_.end(), {&send, &receive});
}

// A send with tag 0 makes no offer, but it shows at the other end of its pipe.
bool Matcher::ClaimUntaggedSend(GroupStatus& group) {
  const Key key = {0, kAnyPeer};
  if (!receives_.contains(key)) return false;
  for (int step = 1; step <= size_; ++step) {
    const int peer = (last_sender_ + step) % size_;
    if (peer == rank_ || !pipes_->HasUnclaimedSend(peer)) continue;
    Accept(*TakeOldest(receives_, key), peer, group);
    return true;
  }
  return false;
}

void Matcher::StartInPipe(Transfer& transfer, GroupStatus& group) {
  if (transfer.call->sender) *transfer.call->sender = transfer.peer;
  pipes_->StartCounted(transfer, group);
}

void Matcher::Tell(int peer, Note note) {
  NoteInFlight& entry = notes_->outgoing[++notes_sent_];
  entry.note = note;
  StartNote(entry, peer, /*sending=*/true);
  entry.transfer.owner = notes_sent_;
}

// From now on, a receive for the peer's next note is always open.
void Matcher::Listen(int peer) {
  if (peer == rank_) return;
  if (const auto [entry, is_new] = notes_->incoming.try_emplace(peer); is_new)
    StartNote(entry->second, peer, /*sending=*/false);
}

void Matcher::StartNote(NoteInFlight& entry, int peer, bool sending) {
  entry.transfer = {.peer = peer,
                    .sending = sending,
                    .data = reinterpret_cast<std::byte*>(&entry.note),
                    .bytes = sizeof(Note),
                    .track = Track::kNotes};
  pipes_->Start(entry.transfer);
}

}  // namespace rankwise::internal
