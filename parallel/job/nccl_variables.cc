#include "parallel/job/nccl_variables.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <random>

#include "context/context_internal.h"

namespace rankwise::internal {
namespace {

void Offer(const char* name, const char* value) { setenv(name, value, /*replace=*/0); }

// NCCL refuses two ranks on one GPU only if they are on one host. As hosts of their own, they talk
// through its network transport.
void PoseAsOwnHost(bool one_host) {
  const std::string host_id = fmt::format("rankwise-{}-{:x}", getpid(), std::random_device()());
  Offer("NCCL_HOSTID", host_id.c_str());
  // Several hosts in one NVLink fabric would need an IMEX channel, which a lone machine lacks.
  Offer("NCCL_MNNVL_ENABLE", "0");
  if (std::getenv("NCCL_NET") == nullptr) {
    Offer("NCCL_NET", "Socket");
    Offer("NCCL_IB_DISABLE", "1");
  }
  if (one_host) Offer("NCCL_SOCKET_IFNAME", "lo");
}

}  // namespace

void OfferNcclVariables(bool one_host) {
  const Context context = GetContext();
  if (context.single_card) PoseAsOwnHost(one_host);
  if (context.device_target == kCpuTarget) return;
  Offer("NCCL_LAUNCH_ORDER_IMPLICIT", "1");  // Then communicators overlap without a deadlock.
  // In a capture NCCL would register whatever buffers it can. It may then add in another order than
  // outside, and ranks that pass different kinds of memory would break its rules.
  Offer("NCCL_GRAPH_REGISTER", "0");
}

}  // namespace rankwise::internal
