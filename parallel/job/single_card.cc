#include "parallel/job/single_card.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <random>

namespace rankwise::internal {

void PrepareSingleCardMode(const std::optional<Launcher>& launcher) {
  const auto offer = [](const char* name, const char* value) {
    setenv(name, value, /*replace=*/0);
  };
  // NCCL refuses two ranks on one GPU only if they are on one host. As hosts of their own, they
  // talk through its network transport.
  const std::string host_id = fmt::format("rankwise-{}-{:x}", getpid(), std::random_device()());
  offer("NCCL_HOSTID", host_id.c_str());
  if (std::getenv("NCCL_NET") == nullptr) {
    offer("NCCL_NET", "Socket");
    offer("NCCL_IB_DISABLE", "1");
  }
  const bool one_host = launcher && launcher->size && launcher->local_size == launcher->size;
  if (one_host) offer("NCCL_SOCKET_IFNAME", "lo");
}

}  // namespace rankwise::internal
