#pragma once

#include "parallel/cpu/pipe.h"
#include "parallel/cpu/shm/shm_collectives.h"

namespace rankwise::internal {

// A pipe through shared memory. Both ends write a header for each message and read the other's, so
// each sees a mismatch for itself. A short message travels in the sender's header. A long one is
// copied straight across, perhaps half by each end, or else goes through a ring of chunks.
class ShmPipe final : public Pipe {
 public:
  static constexpr int64_t kInlineBytes = 4096;

  // The size of a group's block: the collectives' control, then two ends for each neighbour on each
  // track.
  static int64_t BlockBytes(int neighbours, int tracks) {
    return sizeof(ShmCollectives::Control) + 2 * sizeof(End) * neighbours * tracks;
  }

  ShmPipe(const Neighbours& neighbours, int other, bool sending, Track track);

  ~ShmPipe() override;

  void Start(const Transfer& transfer) override;
  Progress Advance(const Transfer& transfer) override;
  bool PeerHasStarted() override {
    return other_.headers[(messages_ + 1) % 2].number.Reached(peer_.salt, messages_ + 1);
  }
  CallRecord PeerCall() const override { return other_.headers[messages_ % 2].call; }
  bool PeerIsDone() const override { return !other_.finished.Below(peer_.salt, messages_); }
  bool Cancel() override { return true; }  // The group's gate sees to the buffer.

 private:
  // Stands in a header for a long message.
  struct Offer {
    Exposed buffer;
    int64_t ring = Arena::kNowhere;  // The sender's, unless its buffer is worth reaching for.
  };
  struct End {
    struct alignas(128) Header {
      Counter number;
      uint64_t hash;
      std::byte payload[kInlineBytes];
      CallRecord call;
    };
    alignas(128) Counter chunks;
    alignas(128) Counter finished;
    Header headers[2];
  };
  End& EndOf(const Neighbours::Member& owner, int other, bool sending, Track track) const;

  void CopyDirectly(const Transfer& transfer);
  bool WriteChunk(const Transfer& transfer);
  bool ReadChunk(const Transfer& transfer);
  Progress Finish();

  const Neighbours& neighbours_;
  const Neighbours::Member& peer_;
  uint64_t salt_;
  End& own_;
  const End& other_;
  uint64_t messages_ = 0;
  uint64_t chunks_ = 0;  // Written or read, over all messages. A direct copy counts as one.
  const char* header_files_[2] = {};
  Stager stager_;
  KernelChoice kernel_choice_;

  // The current message.
  bool matched_ = false;
  int64_t moved_ = 0;
  Offer own_offer_;
  Offer peer_offer_;
  Arena::Block ring_;
};

}  // namespace rankwise::internal
