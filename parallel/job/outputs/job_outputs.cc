#include "parallel/job/outputs/job_outputs.h"

#include <nlohmann/json.hpp>

#include "context/log.h"
#include "parallel/job/deadline.h"
#include "parallel/job/outputs/summary.h"
#include "parallel/transport/exchange.h"
#include "rankwise/context/context.h"
#include "runtime/observe/dumper.h"
#include "runtime/observe/process_rank.h"

namespace rankwise::internal {
namespace {

using nlohmann::json;

constexpr size_t kMaxGroups = 1000;

// For a host's first rank: when host 0 started the timeline, by this host's clock. Each host asks
// its parent in a binomial tree for the time, and believes the quickest answer.
Clock::time_point AlignClock(const DeviceManager& devices, Transport& transport) {
  constexpr int kRounds = 8;
  const int host = devices.placement(devices.rank()).host;
  const int distance = static_cast<int>(std::bit_floor(static_cast<unsigned>(host)));
  Clock::time_point origin = Clock::now();
  Clock::duration quickest = Clock::duration::max();
  for (int round = 0; round < kRounds && host > 0; ++round) {
    const int parent = devices.RanksOnHost(host - distance).front();
    const Clock::time_point asked = Clock::now();
    SendText(transport, parent, "");
    const Clock::duration answer(std::stoll(ReceiveText(transport, parent)));
    const Clock::duration trip = Clock::now() - asked;
    if (trip < quickest) origin = asked + (quickest = trip) / 2 - answer;
  }
  for (int step = std::max(1, 2 * distance); host + step < devices.host_count(); step *= 2) {
    const int child = devices.RanksOnHost(host + step).front();
    for (int round = 0; round < kRounds; ++round) {
      ReceiveText(transport, child);
      SendText(transport, child, std::to_string((Clock::now() - origin).count()));
    }
  }
  return origin;
}

template <class Action>
void LogIfItFails(const Action& action) {
  try {
    action();
  } catch (const std::exception& error) {
    Log(error.what());
  }
}

}  // namespace

JobOutputs::JobOutputs(const DeviceManager& devices, Transport* transport)
    : devices_(devices), transport_(devices.size() > 1 ? transport : nullptr) {
  const int rank = devices.rank();
  const Placement& placement = devices.placement(rank);
  trace::Identity identity = {.file_name = trace::NewFileName(),
                              .rank = rank,
                              .ranks = devices.size(),
                              .label = fmt::format("rank {} on {} ({})", rank, placement.host_name,
                                                   DescribeDevice(placement)),
                              .origin = Clock::now()};
  if (transport_ != nullptr) {
    const Deadline deadline(GetContext().timeout, [&] {
      return fmt::format("{} is waiting for its peers' clocks at start-up", identity.label);
    });
    const int leader = devices.RanksOnHost(placement.host).front();
    std::string own;
    if (rank == leader) {
      own = fmt::format("{} {}", AlignClock(devices, *transport_).time_since_epoch().count(),
                        identity.file_name);
    }
    const std::vector<std::string> all = AllGatherTexts(transport_, own);
    identity.origin = Clock::time_point(Clock::duration(std::stoll(all[leader])));
    identity.file_name = all[0].substr(all[0].find(' ') + 1);
  }
  SetProcessRank(rank);
  trace::Begin(std::move(identity));
}

void JobOutputs::Open() const {
  trace::IsTaking();
  if (devices_.rank() == 0 && GetContext().save_graphs) SaveLayout(devices_, groups());
}

void JobOutputs::NoteGroup(const Group& group) {
  if (devices_.rank() != 0 && devices_.rank() != group.ToWorldRank(0)) return;
  const Lock lock(mutex_);
  if (groups_.size() < kMaxGroups) groups_.emplace(group.name(), group.ranks());
}

GroupSet JobOutputs::groups() const {
  const Lock lock(mutex_);
  return groups_;
}

void JobOutputs::Close(bool failed) {
  const Seconds patience(failed ? 0.05 : 10);
  LogIfItFails([&] {
    timeline_ = trace::End(patience);
    dump::FlushAndReport(patience);
    if (!failed) return;
    if (timeline_ && timeline_->file->creator() == devices_.rank()) {
      Log(Message("the timeline is in {}", timeline_->path.string()));
    }
    if (devices_.rank() == 0 && GetContext().save_graphs) SaveLayout(devices_, groups());
  });
}

std::string JobOutputs::Report() const {
  json report;
  if (GetContext().save_graphs) report["groups"] = groups();
  if (timeline_) {
    report["creator"] = timeline_->file->creator();
    report["elapsed"] = timeline_->elapsed.count();
    report["dropped"] = timeline_->dropped_events;
    report["tallies"] = json::object();
    for (const auto& [key, tally] : timeline_->tallies) {
      report["tallies"][key] = {tally.busy, tally.waiting};
    }
  }
  std::string bytes;
  if (!report.is_null()) json::to_cbor(report, bytes);  // Names need not be UTF-8.
  return bytes;
}

void JobOutputs::Gather() const {
  LogIfItFails([&] {
    const std::vector<std::string> reports = AllGatherTexts(transport_, Report());
    GroupSet all_groups;
    std::map<int, RankProfile> profiles;
    std::vector<int> creators(reports.size(), -1);
    for (int rank = 0; rank < std::ssize(reports); ++rank) {
      if (reports[rank].empty()) continue;
      const json report = json::from_cbor(reports[rank]);
      all_groups.merge(report.value("groups", GroupSet()));
      if (!report.contains("creator")) continue;
      creators[rank] = report["creator"];
      RankProfile& profile = profiles[rank] = {report["elapsed"], report["dropped"]};
      for (const auto& [key, times] : report["tallies"].items()) {
        profile.tallies[key] = {.busy = times[0], .waiting = times[1]};
      }
    }
    if (!profiles.empty()) JoinFiles(creators, profiles.begin()->first);
    if (!profiles.empty() && profiles.begin()->first == devices_.rank()) {
      const std::string summary = Summarize(devices_, profiles);
      Log(Message("the timeline is in {}\n{}", timeline_->path.string(), summary));
      LogIfItFails([&] { CompleteTimeline(*timeline_->file, profiles, summary); });
    }
    if (devices_.rank() == 0 && GetContext().save_graphs) SaveLayout(devices_, all_groups);
  });
}

// Hosts that do not share the collector's folder have files of their own, which move into its file.
void JobOutputs::JoinFiles(const std::vector<int>& creators, int collector) const {
  const auto has_other_file = [&](int rank) {
    return creators[rank] == rank && creators[collector] != rank;
  };
  if (has_other_file(devices_.rank())) {
    bool sent = false;
    LogIfItFails([&] {
      timeline_->file->ForEachBlock(
          [&](std::string_view lines) { SendText(*transport_, collector, lines); });
      sent = true;
    });
    SendText(*transport_, collector, "");
    std::error_code ignored;
    if (ReceiveText(*transport_, collector) == "kept" && sent)
      std::filesystem::remove(timeline_->path, ignored);
  }
  for (int rank = 0; rank < devices_.size() && devices_.rank() == collector; ++rank) {
    if (!has_other_file(rank)) continue;
    bool kept = true;
    for (std::string lines; !(lines = ReceiveText(*transport_, rank)).empty();) {
      if (!std::exchange(kept, false)) continue;
      LogIfItFails([&] {
        timeline_->file->Append(lines);
        kept = true;
      });
    }
    SendText(*transport_, rank, kept ? "kept" : "lost");
  }
}

}  // namespace rankwise::internal
