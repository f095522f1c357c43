#include "parallel/job/outputs/layout.h"

#include <fmt/core.h>

#include "runtime/files/dot.h"

namespace rankwise::internal {

std::string DescribeDevice(const Placement& placement) {
  return placement.gpu_uuid.empty() ? "CPU" : fmt::format("GPU {}", placement.device_id);
}

void SaveLayout(const DeviceManager& devices, const GroupSet& groups) {
  std::string text;
  for (int host = 0; host < devices.host_count(); ++host) {
    const std::vector<int>& ranks = devices.RanksOnHost(host);
    text += fmt::format("subgraph cluster_host{} {{\nlabel={}\n", host,
                        DotString(devices.placement(ranks.front()).host_name));
    for (const int rank : ranks) {
      const Placement& placement = devices.placement(rank);
      text += fmt::format("rank{0} [label=\"rank {0}\\n{1}\" tooltip={2}]\n", rank,
                          DescribeDevice(placement), DotString(placement.gpu_uuid));
    }
    text += "}\n";
  }
  int number = 0;
  for (const auto& [name, ranks] : groups) {
    text += fmt::format("group{} [label={} shape=ellipse]\n", ++number, DotString(name));
    for (size_t position = 0; position < ranks.size(); ++position) {
      text += fmt::format("group{} -> rank{} [label={}]\n", number, ranks[position], position);
    }
  }
  SaveDot("layout", "Hosts, devices and groups. An arrow bears the rank within its group.", text);
}

}  // namespace rankwise::internal
