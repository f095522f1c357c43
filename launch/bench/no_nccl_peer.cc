#include "launch/bench/peers.h"

namespace rankwise::launch {

PeerCall NcclCall(const Communicator& /*world*/, const Workload& /*workload*/) { return {}; }
std::string NcclName() { return "no NCCL"; }
void WaitForGpu() {}

}  // namespace rankwise::launch
