#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "rankwise/parallel/device_manager.h"
#include "runtime/cpu/shared_memory.h"

// Which device each rank gets.
namespace rankwise::internal {

// What each rank tells the others at start-up.
struct RankInfo {
  std::string version;
  std::string host_name;
  int host_leader = 0;  // The lowest rank on its host.
  std::string machine;  // The same for containers that share a kernel, and so its cores.
  std::vector<int> cores;

  std::string error;  // Why it cannot start.
  bool on_gpu = false;
  int device_id = 0;
  bool device_id_chosen = false;  // By the user.
  int visible_gpus = 0;
  std::string gpu_uuid;
  bool gpu_exclusive = false;
  bool single_card = false;
  std::string nccl_host_id;
  uint64_t seed = 0;  // Rank 0's becomes the job's.

  SharedMemory::Address ledger;
  SharedMemory::Address arena;
};

std::string Encode(const RankInfo& info);
RankInfo DecodeRankInfo(const std::string& bytes);

// Everything but the host's leader and the addresses. It creates no CUDA context.
RankInfo DescribeThisRank(int local_rank);

// Throws, alike on every rank, if the ranks cannot run as they are placed.
std::vector<Placement> CheckPlacements(const std::vector<RankInfo>& ranks);

// Whether `rank` has to share its cores with more ranks than there are cores.
bool IsCrowded(const std::vector<RankInfo>& ranks, int rank);

}  // namespace rankwise::internal
