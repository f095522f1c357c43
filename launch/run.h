#pragma once

#include <optional>
#include <string>
#include <vector>

namespace rankwise::launch {

struct RunOptions {
  std::vector<std::string> command = {};
  std::optional<std::string> grace = {};
  std::optional<std::string> hostfile = {};
  std::optional<std::string> hosts = {};
  std::string log_folder = {};
  std::optional<std::string> master_host = {};
  std::optional<std::string> master_port = {};
  int max_restarts = 0;
  bool no_mpirun = false;
  std::optional<int> node_rank = {};
  std::optional<int> nodes = {};
  std::optional<int> ranks = {};
  std::optional<int> ranks_per_node = {};
  bool single_card = false;
  bool tag_output = false;
  std::vector<std::string> variables = {};  // Each NAME or NAME=VALUE.
};

// `rankwise run`. Returns its exit status, or ends the process with the signal that stopped the
// job.
int Run(const RunOptions& options);

}  // namespace rankwise::launch
