#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "context/launcher.h"
#include "parallel/transport/transport.h"
#include "rankwise/context/option_value.h"
#include "rankwise/parallel/store.h"

namespace rankwise::internal {

// Connects the ranks of an MPI communicator of the program's.
using Connector = std::function<std::shared_ptr<Transport>()>;

struct Links {
  std::shared_ptr<Transport> transport;  // Null in a world of one that MPI has no part in.
  // The transport, if that is MPI's; or else the one that the ranks met through, if any.
  std::shared_ptr<Transport> mpi;
};

// Whether a job that is given neither a store nor a communicator would use MPI. It may load MPI.
bool MeetsThroughMpi(const std::optional<Launcher>& launcher);

// MPI's calls cannot be interrupted, so the caller bounds this with a Deadline. `adopt` may be
// null.
Links ConnectThroughMpi(const Connector& adopt, const std::optional<Launcher>& launcher);

// These throw a TimeoutError that names the missing ranks.
Links ConnectThroughStore(const Membership& membership, Seconds timeout);
Links ConnectAsLaunched(const std::optional<Launcher>& launcher, Seconds timeout);

// MPI moves the program's own messages only within its calls, and a peer may need one of them to
// get to Rankwise's next call. So where MPI is not the transport, long waits call this. It may be
// null.
std::function<void()> ProgressOfIdleMpi(const Links& links);

// The orderly end of both. See Transport::Disconnect().
void Disconnect(const Links& links);

}  // namespace rankwise::internal
