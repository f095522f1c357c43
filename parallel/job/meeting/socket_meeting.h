#pragma once

#include "parallel/job/meeting/meeting.h"
#include "parallel/job/meeting/meeting_point.h"
#include "parallel/transport/socket/socket_transport.h"

namespace rankwise::internal {

// A meeting in which every rank dials rank 0, over a transport that lasts no longer than that.
// Rank 0 stops listening before any rank goes on, so the next job can use the same point.
class SocketMeeting final : public Meeting {
 public:
  SocketMeeting(MeetingPoint point, int rank, int size, Seconds timeout);

  std::vector<std::string> Gather(const std::string& own) override;
  std::string secret() const override { return point_.secret; }

 private:
  void Listen();
  std::string Lead(const std::string& own);
  std::string Follow(const std::string& own);

  const MeetingPoint point_;
  const int rank_;
  const int size_;
  StartupWait wait_;
  std::shared_ptr<sockets::SocketTransport> transport_;
  std::string news_;  // Rank 0's latest word on who is missing.
};

}  // namespace rankwise::internal
