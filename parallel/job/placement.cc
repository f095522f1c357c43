#include "parallel/job/placement.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "context/context_internal.h"
#include "context/launcher.h"
#include "context/log.h"
#include "context/visible_gpus.h"
#include "parallel/call/signature.h"
#include "runtime/cpu/cores.h"
#include "runtime/target.h"

namespace rankwise::internal {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SharedMemory::Address, pid, descriptor, inode)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankInfo, version, host_name, host_leader, machine, cores, error,
                                   on_gpu, device_id, device_id_chosen, visible_gpus, gpu_uuid,
                                   gpu_exclusive, single_card, nccl_host_id, seed, ledger, arena)

namespace {

constexpr size_t kMaxLines = 8;

// The ranks that share each value of `key`.
template <class Key>
auto RanksBy(const std::vector<RankInfo>& ranks, const Key& key) {
  std::map<std::decay_t<std::invoke_result_t<Key, const RankInfo&>>, std::vector<int>> groups;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    groups[std::invoke(key, ranks[rank])].push_back(rank);
  }
  return groups;
}

std::string Lines(const std::vector<RankInfo>& ranks,
                  const std::map<std::string, std::vector<int>>& groups) {
  std::string text;
  size_t lines = 0;
  for (const auto& [what, members] : groups) {
    if (++lines > kMaxLines) return text + "\n  and more";
    const RankInfo& first = ranks[members.front()];
    const bool one_host = std::ranges::all_of(
        members, [&](int rank) { return ranks[rank].host_leader == first.host_leader; });
    text += fmt::format("\n  {} on {}{}: {}", DescribeRanks(members), first.host_name,
                        one_host ? "" : " and other hosts", what);
  }
  return text;
}

template <class Key>
void RequireAlike(const std::vector<RankInfo>& ranks, std::string_view subject, const Key& key) {
  const auto groups = RanksBy(ranks, [&](const RankInfo& info) { return std::string(key(info)); });
  if (groups.size() > 1)
    Throw<MismatchError>("ranks disagree on {}{}", subject, Lines(ranks, groups));
}

void CheckSharedGpu(const std::vector<RankInfo>& ranks, const std::vector<int>& sharers) {
  const RankInfo& first = ranks[sharers.front()];
  const std::string fact = fmt::format("{} on {} would share GPU {} ({})", DescribeRanks(sharers),
                                       first.host_name, first.device_id, first.gpu_uuid);
  if (!first.single_card) {
    const bool chosen =
        std::ranges::any_of(sharers, [&](int rank) { return ranks[rank].device_id_chosen; });
    Throw<RuntimeError>(
        "{}, which NCCL does not allow. {}, or set RANKWISE_SINGLE_CARD=1 to test on one card",
        fact,
        chosen ? "Give each rank a device_id of its own, or leave it unset"
               : fmt::format("Start at most one rank per GPU (rank {} sees {})", sharers.front(),
                             first.visible_gpus));
  }
  if (first.gpu_exclusive) {
    Throw<RuntimeError>(
        "{}, but its compute mode admits one process. Run `nvidia-smi --compute-mode=DEFAULT`",
        fact);
  }
  std::map<std::string, int> host_ids;
  for (const int rank : sharers) {
    if (const auto [other, added] = host_ids.emplace(ranks[rank].nccl_host_id, rank); !added) {
      Throw<RuntimeError>(
          "single-card mode needs a different NCCL_HOSTID on each rank, but ranks {} and {} have "
          "\"{}\". Unset it",
          other->second, rank, other->first);
    }
  }
}

}  // namespace

std::string Encode(const RankInfo& info) {
  std::string bytes;
  nlohmann::json::to_msgpack(info, bytes);
  return bytes;
}

RankInfo DecodeRankInfo(const std::string& bytes) { return nlohmann::json::from_msgpack(bytes); }

RankInfo DescribeThisRank(int local_rank) {
  RankInfo info;
  info.version = RANKWISE_VERSION;
  info.host_name = HostName();
  std::ifstream("/proc/sys/kernel/random/boot_id") >> info.machine;
  info.cores = OwnCores();
  info.single_card = GetContext().single_card;
  info.seed = ProposeJobSeed();
  info.nccl_host_id = Variable("NCCL_HOSTID");
  info.device_id_chosen = ChosenDeviceId().has_value();
  info.device_id = ChosenDeviceId().value_or(local_rank);
  try {
    info.on_gpu = TargetLocation() == Location::kGpu;
    if (!info.on_gpu) return info;
    info.device_id = ChooseGpu(local_rank);
    const std::vector<Gpu>& gpus = VisibleGpus().gpus;
    info.visible_gpus = static_cast<int>(gpus.size());
    info.gpu_uuid = gpus[info.device_id].uuid;
    info.gpu_exclusive = gpus[info.device_id].exclusive;
    if (!Variable("NCCL_COMM_ID").empty()) {
      Throw<RuntimeError>("NCCL_COMM_ID would give every group the same address. Unset it");
    }
  } catch (const Error& error) {
    info.error = WithoutPrefix(error.what());
  }
  return info;
}

std::vector<Placement> CheckPlacements(const std::vector<RankInfo>& ranks) {
  RequireAlike(ranks, "Rankwise's version", [](const RankInfo& info) { return info.version; });
  auto errors = RanksBy(ranks, &RankInfo::error);
  errors.erase("");
  if (!errors.empty()) Throw<RuntimeError>("the job cannot start{}", Lines(ranks, errors));
  RequireAlike(ranks, "device_target; set it alike on all, or give every host a working GPU",
               [](const RankInfo& info) { return info.on_gpu ? "GPU" : "CPU"; });
  if (ranks.front().on_gpu) {
    RequireAlike(ranks, "single_card",
                 [](const RankInfo& info) { return info.single_card ? "on" : "off"; });
    // Containers on one machine count as different hosts, and may still share a card.
    for (const auto& [uuid, sharers] : RanksBy(ranks, &RankInfo::gpu_uuid)) {
      if (sharers.size() > 1) CheckSharedGpu(ranks, sharers);
    }
  }
  std::map<int, int> host_of_leader;
  std::vector<Placement> placements;
  placements.reserve(ranks.size());
  for (const RankInfo& info : ranks) {
    const int host = host_of_leader.emplace(info.host_leader, host_of_leader.size()).first->second;
    placements.push_back({info.device_id, info.gpu_uuid, host, info.host_name});
  }
  return placements;
}

bool IsCrowded(const std::vector<RankInfo>& ranks, int rank) {
  const RankInfo& own = ranks[rank];
  const auto competes = [&](const RankInfo& other) {
    return other.machine == own.machine &&
           std::ranges::find_first_of(other.cores, own.cores) != other.cores.end();
  };
  return std::ranges::count_if(ranks, competes) > std::ssize(own.cores);
}

}  // namespace rankwise::internal
