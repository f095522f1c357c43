#pragma once

#include <cstdint>
#include <set>

#include "context/mutex.h"

// The transport's tags. They are not the tags of users' transfers, which are part of a signature.
namespace rankwise::internal {

// The job's own messages.
enum JobTag : uint8_t {
  kHelloTag,
  kWelcomeTag,
  kGatherTag,
  kTextTag,
  kLeaveTag,
  kExitTag,
  kJobTags
};

// A group's messages to one rank use these, counted from that rank's base for the group.
enum GroupTag : uint8_t {
  kVoteTag,
  kOfferTag,
  kReadyTag,
  kDataTag,
  kTaggedOfferTag,
  kTaggedReadyTag,
  kTaggedDataTag,
  kNoteTag,
  kGroupTags
};

// Hands out this rank's bases, one for each group.
class TagRanges {
 public:
  explicit TagRanges(int max_tag) : ranges_((max_tag - kJobTags) / kGroupTags) {}

  int TakeBase();
  void ReturnBase(int base);

 private:
  const int ranges_;
  Mutex mutex_;
  std::set<int> taken_ RW_GUARDED_BY(mutex_);
  int next_ RW_GUARDED_BY(mutex_) = 0;
};

}  // namespace rankwise::internal
