#pragma once

#include <string>
#include <vector>

#include "rankwise/api.h"
#include "rankwise/parallel/device.h"
#include "rankwise/parallel/status.h"

namespace rankwise {

// Where one rank runs.
struct Placement {
  int device_id = 0;
  std::string gpu_uuid = {};  // Empty on the CPU.
  int host = 0;               // Hosts are numbered from 0 by their lowest ranks.
  std::string host_name = {};
};

// The ranks of a job, with their hosts, devices and pipeline stages. It communicates nothing.
// Asking about a rank, host or stage that does not exist throws a ValueError.
class RANKWISE_API DeviceManager {
 public:
  // `placements` has one entry per rank; `rank` is this process. All ranks start in one stage.
  // A call that fails changes nothing.
  Status Init(std::vector<Placement> placements, int rank);

  // Cuts the ranks, in order, into stages of these positive sizes, which must add up to size().
  Status SetStages(const std::vector<int>& sizes);

  int size() const { return static_cast<int>(placements_.size()); }
  int rank() const { return rank_; }
  const Placement& placement(int rank) const;

  int host_count() const { return static_cast<int>(hosts_.size()); }
  const std::vector<int>& RanksOnHost(int host) const;
  int LocalRank(int rank) const;  // Its position in RanksOnHost().

  int stage_count() const { return static_cast<int>(stage_ends_.size()); }
  int StageOf(int rank) const;
  int RankInStage(int rank) const;
  std::vector<Device> GetDeviceListByStageId(int stage) const;

 private:
  int StageBegin(int stage) const { return stage == 0 ? 0 : stage_ends_[stage - 1]; }

  std::vector<Placement> placements_;
  std::vector<std::vector<int>> hosts_;
  std::vector<int> stage_ends_;
  int rank_ = 0;
};

}  // namespace rankwise
