#pragma once

#include "parallel/job/meeting/meeting.h"
#include "rankwise/parallel/store.h"

namespace rankwise::internal {

// A meeting through the caller's store, which may still hold the keys of earlier jobs.
//
// Rank 0 puts a fresh name for the meeting under a fixed key, and all other keys start with that
// name. Another rank may read an old name first. So it sends a nonce with its text, and believes
// only a result that holds the nonce. Until then it watches for a new name.
class StoreMeeting final : public Meeting {
 public:
  StoreMeeting(Membership membership, Seconds timeout);

  std::vector<std::string> Gather(const std::string& own) override;

 private:
  std::string Lead(const std::string& own);
  std::string Follow(const std::string& own);
  std::string Key(std::string_view last_part) const;
  std::string Read(const std::string& key) const;

  const Membership membership_;
  const std::string nonce_;
  StartupWait wait_;
  std::string name_;
  int round_ = 0;
};

}  // namespace rankwise::internal
