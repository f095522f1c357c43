#pragma once

#include "parallel/job/meeting/meeting.h"
#include "parallel/transport/transport.h"

namespace rankwise::internal {

// The socket transport among the ranks of a meeting. Ranks that turn out to share one host open no
// network port.
std::shared_ptr<Transport> ConnectSockets(Meeting& meeting, int rank);

}  // namespace rankwise::internal
