#include "rankwise/parallel/device_manager.h"

#include <algorithm>
#include <utility>

#include "context/log.h"

namespace rankwise {
namespace {

int Checked(std::string_view what, int index, int count) {
  if (index < 0 || index >= count) {
    internal::Throw<ValueError>("there is no {} {}: the job has {}", what, index, count);
  }
  return index;
}

}  // namespace

Status DeviceManager::Init(std::vector<Placement> placements, int rank) {
  if (rank < 0 || rank >= std::ssize(placements)) return Status::FAILED;
  std::vector<std::vector<int>> hosts;
  for (int member = 0; member < std::ssize(placements); ++member) {
    const int host = placements[member].host;
    if (host < 0 || host > std::ssize(hosts)) return Status::FAILED;
    if (host == std::ssize(hosts)) hosts.emplace_back();
    hosts[host].push_back(member);
  }
  placements_ = std::move(placements);
  hosts_ = std::move(hosts);
  stage_ends_ = {size()};
  rank_ = rank;
  return Status::SUCCESS;
}

Status DeviceManager::SetStages(const std::vector<int>& sizes) {
  std::vector<int> ends;
  int end = 0;
  for (const int stage_size : sizes) {
    if (stage_size <= 0 || stage_size > size() - end) return Status::FAILED;
    ends.push_back(end += stage_size);
  }
  if (end != size()) return Status::FAILED;
  stage_ends_ = std::move(ends);
  return Status::SUCCESS;
}

const Placement& DeviceManager::placement(int rank) const {
  return placements_[Checked("rank", rank, size())];
}

const std::vector<int>& DeviceManager::RanksOnHost(int host) const {
  return hosts_[Checked("host", host, host_count())];
}

int DeviceManager::LocalRank(int rank) const {
  const std::vector<int>& neighbours = hosts_[placement(rank).host];
  return static_cast<int>(std::ranges::lower_bound(neighbours, rank) - neighbours.begin());
}

int DeviceManager::StageOf(int rank) const {
  const auto end = std::ranges::upper_bound(stage_ends_, Checked("rank", rank, size()));
  return static_cast<int>(end - stage_ends_.begin());
}

int DeviceManager::RankInStage(int rank) const { return rank - StageBegin(StageOf(rank)); }

std::vector<Device> DeviceManager::GetDeviceListByStageId(int stage) const {
  const int end = stage_ends_[Checked("stage", stage, stage_count())];
  std::vector<Device> devices;
  for (int member = StageBegin(stage); member < end; ++member) devices.emplace_back(member);
  return devices;
}

}  // namespace rankwise
