#include "parallel/job/outputs/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_map>

namespace rankwise::internal {
namespace {

// A rank is named only if it costs the others this share of their time.
constexpr double kNoticeableShare = 0.02;

using TalliesByRank = std::map<int, trace::Tally>;

// A collective's kernel runs from its own rank's arrival until all are done, so the last rank to
// arrive has the shortest, and what the others' take beyond that is waiting.
void FindWaitingOnGpu(TalliesByRank& group) {
  double shortest = group.begin()->second.busy;
  for (const auto& [rank, tally] : group) shortest = std::min(shortest, tally.busy);
  for (auto& [rank, tally] : group) tally.waiting = tally.busy - shortest;
}

void ForEachMeeting(const trace::TraceFile& file,
                    const std::function<void(const std::string&, const nlohmann::json&)>& visit) {
  const std::string mark = fmt::format("\"{}\":", trace::kMeetingKey);
  file.ForEachBlock([&](std::string_view lines) {
    for (size_t at = lines.find(mark); at != std::string::npos; at = lines.find(mark, at)) {
      const size_t begin = lines.rfind('\n', at) + 2;  // Past the comma.
      at = lines.find('\n', at);
      const auto event = nlohmann::json::parse(lines.substr(begin, at - begin));
      visit(event.at("args").at(std::string(trace::kMeetingKey)), event);
    }
  });
}

void AddWaitingOnGpu(const trace::TraceFile& file) {
  std::unordered_map<std::string, double> shortest;
  ForEachMeeting(file, [&](const std::string& meeting, const nlohmann::json& event) {
    double& duration = shortest.emplace(meeting, event["dur"]).first->second;
    duration = std::min<double>(duration, event["dur"]);
  });
  std::string lines;
  ForEachMeeting(file, [&](const std::string& meeting, const nlohmann::json& event) {
    const double start = event["ts"];
    const double moving = shortest.at(meeting);
    const double waiting = event["dur"].get<double>() - moving;
    if (waiting > 0) {
      lines += trace::SliceLine(event["pid"], event["tid"], "wait", trace::kWaitingName, start,
                                waiting, "");
    }
    lines += trace::SliceLine(event["pid"], event["tid"], "move", trace::kMovingName,
                              start + waiting, moving, "");
    if (lines.size() > 1 << 20) file.Append(std::exchange(lines, {}));
  });
  file.Append(lines);
}

}  // namespace

std::string Summarize(const DeviceManager& devices, const std::map<int, RankProfile>& profiles) {
  std::map<std::string, TalliesByRank> groups;
  double elapsed = 0;
  int64_t dropped = 0;
  for (const auto& [rank, profile] : profiles) {
    for (const auto& [key, tally] : profile.tallies) groups[key][rank] = tally;
    elapsed = std::max(elapsed, profile.elapsed);
    dropped += profile.dropped_events;
  }
  // A rank gains what its peers wait beyond itself. One that only passes a delay on loses in one
  // group what it gains in another.
  std::map<int, double> blame;
  std::map<int, double> waiting;
  double all_waiting = 0;
  double all_moving = 0;
  for (auto& [key, group] : groups) {
    if (key.starts_with(trace::kGpuTally)) FindWaitingOnGpu(group);
    double total = 0;
    for (const auto& [rank, tally] : group) total += tally.waiting;
    for (const auto& [rank, tally] : group) {
      blame[rank] += total - tally.waiting * group.size();
      waiting[rank] += tally.waiting;
      all_waiting += tally.waiting;
      all_moving += tally.busy - tally.waiting;
    }
  }
  const double ranks = profiles.size();
  std::string text = fmt::format(
      "  in {:.3f} s, a rank spent {:.3f} s waiting for peers and {:.3f} s moving data, on average",
      elapsed, all_waiting / ranks, all_moving / ranks);
  if (blame.size() > 1) {
    const int slowest =
        std::ranges::max_element(blame, {}, [](auto& entry) { return entry.second; })->first;
    double cost = 0;
    for (const auto& [rank, time] : waiting) cost += std::max(0.0, time - waiting[slowest]);
    cost /= waiting.size() - 1;
    text += cost < kNoticeableShare * elapsed
                ? "\n  no one rank holds up the others"
                : fmt::format(
                      "\n  the others wait for rank {} on {}, which costs each of them {:.3f} s "
                      "({:.0f}% of the time)",
                      slowest, devices.placement(slowest).host_name, cost, 100 * cost / elapsed);
  }
  const std::string replays = trace::kGpuTally + std::string(trace::kReplayTally);
  if (std::ranges::any_of(groups,
                          [&](const auto& group) { return group.first.starts_with(replays); })) {
    text +=
        "\n  replayed graphs count whole, which hides slow kernels; profile in PyNative mode to "
        "see those";
  }
  if (dropped > 0) text += fmt::format("\n  {} events did not fit in the timeline", dropped);
  return text;
}

void CompleteTimeline(const trace::TraceFile& file, const std::map<int, RankProfile>& profiles,
                      const std::string& summary) {
  const int rank = profiles.begin()->first;
  file.Append(fmt::format(
      R"(,{{"ph":"i","s":"g","name":"summary","pid":{},"tid":0,"ts":0,"args":{{"text":{}}}}})"
      "\n",
      trace::ProcessOf(rank), trace::JsonString(summary)));
  const bool used_gpu = std::ranges::any_of(profiles, [](const auto& entry) {
    const auto& tallies = entry.second.tallies;
    return std::ranges::any_of(
        tallies, [](const auto& tally) { return tally.first[0] == trace::kGpuTally; });
  });
  if (used_gpu) AddWaitingOnGpu(file);
}

}  // namespace rankwise::internal
