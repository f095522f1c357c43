#include "launch/inspect.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

#include "context/launcher.h"
#include "context/log.h"
#include "launch/posix.h"
#include "launch/text.h"
#include "parallel/health/group_status.h"
#include "parallel/health/ledger.h"
#include "rankwise/context/option_value.h"

namespace rankwise::launch {
namespace {

using internal::Ledger;
using internal::Phase;
using Json = nlohmann::ordered_json;

// One look at a rank. It only reads, so the rank need not be able to answer.
struct Sighting {
  Ledger::Identity identity;
  std::string state;
  std::string device;  // Empty until it has one.
  std::optional<Ledger::Activity> activity;
  double seconds = 0;  // Since that call began.
  std::optional<int> awaited;
};
using Jobs = std::map<std::string, std::vector<Sighting>>;

std::string StateOf(const Ledger& ledger, const std::optional<Ledger::Activity>& activity) {
  const internal::ProcessState process = ledger.process_state();
  if (process == internal::ProcessState::kStopped) return "frozen";
  if (process == internal::ProcessState::kDead) return "dead";
  switch (ledger.phase()) {
    case Phase::kStarting:
      return "starting";
    case Phase::kRunning:
      return activity && activity->in_progress ? "in call" : "working";
    case Phase::kFailing:
      return "failing";
    default:
      return "finished";
  }
}

Sighting Look(const Ledger& ledger) {
  Sighting rank;
  rank.identity = ledger.identity();
  rank.activity = ledger.CurrentActivity();
  if (const auto on_gpu = ledger.GpuActivity();
      on_gpu && !(rank.activity && rank.activity->in_progress)) {
    rank.activity = on_gpu;
  }
  rank.state = StateOf(ledger, rank.activity);
  if (ledger.phase() != Phase::kStarting) {
    rank.device =
        rank.identity.on_gpu != 0 ? fmt::format("GPU {}", rank.identity.device_id) : "CPU";
  }
  if (!rank.activity) return rank;
  if (rank.activity->group_id == internal::GroupStatus::kCreationId) rank.activity->group.clear();
  rank.seconds = Seconds(internal::Clock::now() - rank.activity->call.started).count();
  if (rank.activity->in_progress && rank.activity->awaited >= 0)
    rank.awaited = rank.activity->awaited;
  return rank;
}

Jobs FindJobs() {
  Jobs jobs;
  for (const std::unique_ptr<Ledger>& ledger : Ledger::FindAll()) {
    Sighting rank = Look(*ledger);
    const std::string name(rank.identity.job,
                           strnlen(rank.identity.job, sizeof(rank.identity.job)));
    jobs[name.empty() ? fmt::format("process-{}", rank.identity.pid) : name].push_back(
        std::move(rank));
  }
  for (auto& [name, ranks] : jobs) {
    std::ranges::sort(ranks, {}, [](const Sighting& rank) { return rank.identity.rank; });
  }
  return jobs;
}

std::vector<std::string> Row(const Sighting& rank) {
  const auto cell = [](const std::string& text) { return text.empty() ? "-" : text; };
  std::vector<std::string> row = {std::to_string(rank.identity.rank),
                                  std::to_string(rank.identity.pid), cell(rank.device), rank.state};
  if (!rank.activity) return row;
  row.insert(row.end(),
             {cell(rank.activity->group), fmt::format("{:.1f} s", rank.seconds),
              rank.awaited ? fmt::format("rank {}", *rank.awaited) : "-",
              (rank.activity->in_progress ? "" : "after ") + Describe(rank.activity->call.record)});
  return row;
}

std::string ToTables(const Jobs& jobs) {
  const std::string host = internal::HostName();
  if (jobs.empty()) return fmt::format("No Rankwise job of this user is running on {}.\n", host);
  std::string text;
  for (const auto& [name, ranks] : jobs) {
    Rows rows = {{"RANK", "PID", "DEVICE", "STATE", "GROUP", "FOR", "AWAITS", "CALL"}};
    for (const Sighting& rank : ranks) rows.push_back(Row(rank));
    text +=
        fmt::format("{}Job {}: {} of {} on {}\n{}", text.empty() ? "" : "\n", Printable(name),
                    ranks.size(), Count(ranks.front().identity.size, "rank"), host, Table(rows));
  }
  return text;
}

Json ToJson(const Sighting& rank) {
  Json call;
  if (const std::optional<Ledger::Activity>& activity = rank.activity) {
    call["group"] = activity->group;
    call["text"] = Describe(activity->call.record.signature);
    call["site"] = DescribeSite(activity->call.record);
    call["in_progress"] = activity->in_progress;
    call["seconds"] = rank.seconds;
    call["awaited"] = rank.awaited ? Json(*rank.awaited) : Json();
  }
  Json entry;
  entry["rank"] = rank.identity.rank;
  entry["pid"] = rank.identity.pid;
  entry["device"] = rank.device.empty() ? Json() : Json(rank.device);
  entry["state"] = rank.state;
  entry["call"] = call;
  return entry;
}

std::string ToJsonLine(const Jobs& jobs) {
  Json all;
  all["host"] = internal::HostName();
  all["jobs"] = Json::array();
  for (const auto& [name, ranks] : jobs) {
    Json& job = all["jobs"].emplace_back();
    job["name"] = name;
    job["size"] = ranks.front().identity.size;
    for (const Sighting& rank : ranks) job["ranks"].push_back(ToJson(rank));
  }
  return all.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace

void Inspect(const InspectOptions& options) {
  const char* const between =
      isatty(STDOUT_FILENO) != 0 ? "\x1b[H\x1b[J" : "\n";  // Clears the screen.
  for (;; std::this_thread::sleep_for(std::chrono::seconds(1))) {
    const Jobs jobs = FindJobs();
    const std::string text =
        options.json ? ToJsonLine(jobs) : (options.watch ? between : "") + ToTables(jobs);
    if (!WriteAll(STDOUT_FILENO, text))
      internal::Throw<IOError>("cannot print: {}", std::strerror(errno));
    if (!options.watch) return;
  }
}

}  // namespace rankwise::launch
