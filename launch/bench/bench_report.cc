#include "launch/bench/bench_report.h"

#include <fmt/core.h>

#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "context/visible_gpus.h"
#include "rankwise/context/context.h"

namespace rankwise::launch {
namespace {

double GigabytesPerSecond(const BenchRow& row) {
  return static_cast<double>(row.bytes) / row.own.total / 1e3;
}

}  // namespace

BenchReport::BenchReport(const Job& job, const BenchOptions& options, std::string peer)
    : job_(job),
      options_(options),
      peer_(std::move(peer)),
      device_(job.location() == Location::kGpu
                  ? internal::VisibleGpus().gpus[GetContext().device_id].name
                  : "CPU") {
  if (options.json) return;
  fmt::print("# {} ranks on {} host(s), on {}, beside {}\n", job.size(), job.devices().host_count(),
             device_, peer_);
  for (int rank = 0; rank < job.size(); ++rank) {
    const Placement& place = job.devices().placement(rank);
    fmt::print("#   rank {} on {}, device {} {}\n", rank, place.host_name, place.device_id,
               place.gpu_uuid);
  }
}

void BenchReport::Add(const BenchRow& row) {
  if (options_.json) return rows_.push_back(row);
  const bool on_gpu = job_.location() == Location::kGpu;
  if (rows_.empty() || rows_.back().collective != row.collective) {
    PrintSummary();
    fmt::print("#\n# {}\n#{:>11} {:>11} {:>8} {:>7} {:>11} {:>7} {:>7} {:>6} {:>11} {:>7}{}\n",
               row.collective, "size(B)", "count", "type", "redop", "time(us)", "algbw", "busbw",
               "#wrong", "peer(us)", "speedup", on_gpu ? "  host(us) peer host" : "");
  }
  rows_.push_back(row);
  const auto of_peer = [&](double (*value)(const BenchRow&)) {
    return row.peer ? fmt::format("{:.2f}", value(row)) : "-";
  };
  fmt::print("{:>12} {:>11} {:>8} {:>7} {:>11.2f} {:>7.2f} {:>7.2f} {:>6} {:>11} {:>7}", row.bytes,
             row.count, options_.dtype,
             row.collective.find("reduce") != std::string::npos ? options_.op : "none",
             row.own.total, GigabytesPerSecond(row), GigabytesPerSecond(row) * row.bus_factor,
             row.wrong, of_peer([](const BenchRow& r) { return r.peer->total; }),
             of_peer([](const BenchRow& r) { return r.peer->total / r.own.total; }));
  if (on_gpu)
    fmt::print(" {:>9.2f} {:>9}", row.own.host,
               of_peer([](const BenchRow& r) { return r.peer->host; }));
  fmt::print("\n");
  std::fflush(stdout);
}

// For the collective that has just ended.
void BenchReport::PrintSummary() const {
  double logarithms = 0;
  int count = 0;
  for (const BenchRow& row : rows_) {
    if (row.collective != rows_.back().collective || !row.peer) continue;
    logarithms += std::log(row.peer->total / row.own.total);
    ++count;
  }
  if (count > 0) fmt::print("# speedup, geometric mean: {:.2f}\n", std::exp(logarithms / count));
}

void BenchReport::Finish() const {
  int64_t wrong = 0;
  for (const BenchRow& row : rows_) wrong += row.wrong;
  if (!options_.json) {
    PrintSummary();
    return fmt::print("#\n# wrong elements: {} {}\n", wrong, wrong == 0 ? "OK" : "FAILED");
  }
  nlohmann::ordered_json report = {
      {"ranks", job_.size()},    {"hosts", job_.devices().host_count()},
      {"device", device_},       {"peer", peer_},
      {"dtype", options_.dtype}, {"op", options_.op},
      {"wrong", wrong}};
  for (const BenchRow& row : rows_) {
    nlohmann::ordered_json entry = {{"collective", row.collective},
                                    {"bytes", row.bytes},
                                    {"count", row.count},
                                    {"time_us", row.own.total},
                                    {"host_us", row.own.host},
                                    {"algbw_gbps", GigabytesPerSecond(row)},
                                    {"busbw_gbps", GigabytesPerSecond(row) * row.bus_factor},
                                    {"wrong", row.wrong}};
    if (row.peer)
      entry.update({{"peer_time_us", row.peer->total}, {"peer_host_us", row.peer->host}});
    report["rows"].push_back(std::move(entry));
  }
  fmt::print("{}\n", report.dump(2));
}

}  // namespace rankwise::launch
