#pragma once

#include <functional>
#include <string>

#include "launch/bench/workload.h"

// The same work as plain calls of MPI or NCCL, written as a user of those would.
namespace rankwise::launch {

// Empty where the library has no such call or type.
using PeerCall = std::function<void()>;

PeerCall MpiCall(const Communicator& world, const Workload& workload);
std::string MpiName();
void StartMpi(bool with_threads);
void EndMpi();

PeerCall NcclCall(const Communicator& world, const Workload& workload);
std::string NcclName();
void WaitForGpu();  // CUDA's own wait, for both contestants.

}  // namespace rankwise::launch
