#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launch/bench/bench.h"
#include "rankwise/parallel/job.h"

namespace rankwise::launch {

// Medians over the calls of the slowest rank's time, in microseconds.
struct Timing {
  double total = 0;
  double host = 0;  // Until the call returned.
};

struct BenchRow {
  std::string collective;
  int64_t bytes;
  int64_t count;
  double bus_factor;
  Timing own;
  std::optional<Timing> peer;
  int64_t wrong;
};

// Prints a table as its rows come, or JSON at the end.
class BenchReport {
 public:
  BenchReport(const Job& job, const BenchOptions& options, std::string peer);

  void Add(const BenchRow& row);
  void Finish() const;

 private:
  void PrintSummary() const;

  const Job& job_;
  const BenchOptions& options_;
  std::string peer_;
  std::string device_;
  std::vector<BenchRow> rows_;
};

}  // namespace rankwise::launch
