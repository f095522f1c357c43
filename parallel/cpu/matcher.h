#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "parallel/cpu/pipes.h"

namespace rankwise::internal {

// Pairs the sends and receives of a group that overlaps its transfers, by peer and by tag.
//
// A pipe carries one message at a time, so both ends must start their transfers in the same order.
// Those with tag 0, which are most, have a track to themselves and start at once. For any other tag
// the sender first makes an offer, in a note. The receiver accepts that, in another note, once it
// has a receive with that tag. Both ends then start their transfers in the order of acceptance. So
// no data moves before its buffer is known, and a transfer that stays open holds up no other tag.
class Matcher {
 public:
  // `pipes` is null in a group of one.
  Matcher(Pipes* pipes, int rank, int size);
  ~Matcher();

  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;

  // These two are like those of Pipes. The transfer's peer may also be this rank, or kAnyPeer.
  void Start(Transfer& transfer, GroupStatus& group);
  bool Advance(GroupStatus& group, std::vector<const Transfer*>& finished);

  // Rises whenever a transfer that had to wait finds its partner, which changes what it needs.
  uint64_t matches() const { return matches_; }

 private:
  struct Note {
    enum class Type : int32_t { kOffer, kAcceptance };
    Type type;
    int32_t tag;
  };
  struct NoteInFlight {
    Note note;
    Transfer transfer;
  };
  // The nodes of a map stay where they are, as the pipes need.
  struct NotesInFlight {
    std::map<uint64_t, NoteInFlight> outgoing;  // By the transfer's `owner`.
    std::map<int, NoteInFlight> incoming;       // By peer.
  };
  using Key = std::pair<int32_t, int>;            // A tag and a peer.
  using Waiting = std::multimap<Key, Transfer*>;  // Those with one key are in the program's order.

  static Transfer* TakeOldest(Waiting& waiting, Key key);
  std::multiset<Key>::iterator FindOffer(int32_t tag, int peer);
  void HandleOffer(int32_t tag, int peer, GroupStatus& group);
  void Accept(Transfer& receive, int peer, GroupStatus& group);
  void CopyToSelf(Transfer& receive, const GroupStatus& group);
  bool ClaimUntaggedSend(GroupStatus& group);
  void StartInPipe(Transfer& transfer, GroupStatus& group);

  void Tell(int peer, Note note);
  void Listen(int peer);
  void StartNote(NoteInFlight& entry, int peer, bool sending);

  Pipes* const pipes_;
  const int rank_;
  const int size_;
  Waiting sends_;
  Waiting receives_;
  std::multiset<Key> offers_;  // Those that no receive has taken yet.
  int last_sender_ = 0;        // Receives from any peer take the senders in turn, so none starves.
  uint64_t matches_ = 0;
  std::vector<const Transfer*> ended_;  // Since the last Advance(), notes included.
  std::unique_ptr<NotesInFlight> notes_ = std::make_unique<NotesInFlight>();
  uint64_t notes_sent_ = 0;
};

}  // namespace rankwise::internal
