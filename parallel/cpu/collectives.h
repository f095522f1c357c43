#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "parallel/call/collective.h"
#include "parallel/health/waiter.h"
#include "runtime/cpu/copy.h"

namespace rankwise::internal {

// What each member says when it opens a collective.
struct Vote {
  static constexpr int kMaxOffer = 0xffff;

  Vote() = default;
  explicit Vote(uint64_t call_hash, int own_offer = 0)
      : hash(call_hash >> 16 | 1), offer(own_offer) {}

  bool agreed() const { return hash != 0; }
  void Merge(Vote other) {
    if (hash != other.hash) hash = 0;
    offer = std::min<uint64_t>(offer, other.offer);
  }

  uint64_t hash : 48;  // 0 once members are known to differ.
  uint64_t
      offer : 16;  // How much more than its call a member could do at once; merged to the least.
};

// The algorithms of one group on the CPU. Every collective begins with Open(), whose traffic is the
// same whatever the call, so that members that disagree still meet and find out.
class Collectives {
 public:
  virtual ~Collectives() = default;

  // Inputs up to this size travel with the vote, and the call needs nothing more.
  virtual int64_t InlineBytes(CallKind kind) const = 0;

  // Waits for all members and merges their votes. Between hosts no payload is longer than
  // `stride`; within one, that is only a hint.
  virtual Vote Open(Vote vote, std::span<const std::byte> payload, int64_t stride,
                    Waiter& waiter) = 0;
  // Valid from an Open() that agreed until Finish().
  virtual const std::byte* PayloadOf(int member) const = 0;
  virtual void Finish() = 0;

  // A whole larger call, whose longest part on any rank is `longest` bytes. If the members do not
  // agree, it moves nothing and returns false.
  virtual bool RunLarge(Vote vote, const Collective& call, int64_t longest, Waiter& waiter) = 0;

  // Waits until no peer reads this rank's memory.
  virtual void AwaitReaders(Waiter& waiter) = 0;
};

}  // namespace rankwise::internal
