#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// What the text of the dump's and the profiler's options means. Bad text is a ValueError.
namespace rankwise::internal {

// Numbers and ranges such as "0, 10-19, 100-". Empty text stands for every step.
class StepSet {
 public:
  StepSet() = default;
  StepSet(std::string_view label, std::string_view text);
  bool Contains(int64_t step) const;

 private:
  struct Run {
    int64_t first;
    int64_t last;
  };
  std::vector<Run> runs_;
};

// Shell patterns such as "All*, Range", in any letter case. Empty text matches every name.
class NameSet {
 public:
  NameSet() = default;
  explicit NameSet(std::string_view text);
  bool Contains(std::string_view name) const;

 private:
  std::vector<std::string> patterns_;
};

struct ProfilingOptions {
  ProfilingOptions() = default;
  ProfilingOptions(std::string_view label, const std::string& json);

  int64_t max_bytes = int64_t{256} << 20;
  std::string result_path = ".";
  bool task_trace = true;      // Ops and collectives.
  bool training_trace = true;  // Steps and the program's own ranges.
  std::vector<std::string> unknown_keys;
};

}  // namespace rankwise::internal
