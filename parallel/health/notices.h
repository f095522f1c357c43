#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "parallel/health/group_status.h"

// What monitors tell each other. While every call completes promptly, they say nothing.
// All ranks here are world ranks.
namespace rankwise::internal {

// Sent along the chain of who waits for whom.
struct Probe {
  // The wait that it set out from.
  int origin = 0;
  uint64_t origin_group = 0;
  uint64_t origin_serial = 0;

  // The wait that it has just left.
  int asker = 0;
  uint64_t group = 0;
  Need need;
  bool on_gpu = false;
  std::string call;
  Creation creation;

  std::vector<int> visited;
  std::vector<std::string> lines;  // One for each rank on the way that has not made a needed call.
  bool proven = true;              // No other thread of those ranks could still make that call.

  // A rank on the way whose NewGroup conflicts with a group that exists, and the report of that.
  int disputant = 0;
  std::string dispute;
};

// A group has failed.
struct GroupFailure {
  uint64_t group = 0;
  Failure failure;
};

// A rank is about to give up waiting for the others to leave, unless one asks it to hold.
struct LastCall {
  int rank = 0;
  Failure failure;
};

// A rank will make no more calls, and cannot answer probes.
struct Loss {
  int rank = 0;
  Failure failure;
  bool died = false;  // Otherwise it has given up waiting for the others to leave.
};

// The sender has been told of a failure, so no rank is to exit for this long unless all have left.
struct Hold {
  double seconds = 0;
};

struct Acknowledgement {
  int rank = 0;
};

// Asks what a rank is doing, for a report on the asker's overdue call, or on its wait at the
// job's end.
struct Query {
  int asker = 0;
  uint64_t inquiry = 0;
  uint64_t group = 0;
  uint64_t collective = 0;  // That call's number, if it is a collective.
};

struct RankStatus {
  int rank = 0;
  bool healthy = true;  // It is running, and still in the job.
  bool left = false;    // It is running, and waits for the others to leave too.
  uint64_t collectives = 0;
  bool in_call = false;  // Of the group that was asked about.
  std::string text;
};

// The sender's status, and that of any rank of its host that cannot answer.
struct Answer {
  uint64_t inquiry = 0;
  std::vector<RankStatus> ranks;
};

using Notice =
    std::variant<Probe, GroupFailure, LastCall, Loss, Hold, Acknowledgement, Query, Answer>;

struct Envelope {
  Notice notice;
  int acknowledge_to = -1;  // The sender, if it wants an Acknowledgement.
};

std::string Encode(const Envelope& envelope);
Envelope Decode(const std::string& bytes);

}  // namespace rankwise::internal
