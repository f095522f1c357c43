#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "context/launcher.h"
#include "rankwise/context/option_value.h"

namespace rankwise::internal {

// Where rank 0 waits for the others when there is neither MPI nor a store.
struct MeetingPoint {
  // One that rank 0 makes up, and tells the others by a way that is trusted with a secret.
  static MeetingPoint Invent(bool one_host);
  std::string Encode() const;  // As one word.
  static MeetingPoint Decode(std::string_view word);

  // The one that the launcher implies. It throws if that has said too little.
  static MeetingPoint Of(const Launcher& launcher, Seconds timeout);

  // Among the abstract Unix sockets of rank 0's host.
  std::string LocalName() const;
  // Rank 0 takes the first that is free, and the others try them all.
  std::vector<uint16_t> Ports() const;

  std::string name;  // The same on all hosts, and no other job's at that place and time.
  std::string secret;
  std::vector<std::string> hosts = {};  // Ways to rank 0's. With none, the job has one host.
  std::optional<uint16_t> port = std::nullopt;
};

}  // namespace rankwise::internal
