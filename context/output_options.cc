#include "context/output_options.h"

#include <fnmatch.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "context/log.h"
#include "context/option_checks.h"
#include "context/option_text.h"

namespace rankwise::internal {
namespace {

constexpr std::string_view kAscendKeys[] = {"ai_core_metrics", "aicpu_trace", "bp_point",
                                            "fp_point"};

// The items between commas, folded, without the empty ones.
std::vector<std::string> Items(std::string_view text) {
  std::vector<std::string> items;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find(',', begin), text.size());
    std::string item = Folded(text.substr(begin, end - begin));
    if (!item.empty()) items.push_back(std::move(item));
    begin = end + 1;
  }
  return items;
}

}  // namespace

StepSet::StepSet(std::string_view label, std::string_view text) {
  for (const std::string& item : Items(text)) {
    const size_t dash = item.find('-');
    const std::optional<int64_t> first = ParseInteger(item.substr(0, dash));
    const std::optional<int64_t> last = dash == std::string::npos ? first
                                        : dash + 1 == item.size()
                                            ? INT64_MAX
                                            : ParseInteger(item.substr(dash + 1));
    if (!first || !last || *last < *first) {
      Throw<ValueError>("{} must be steps such as 0,10-19,100-, not \"{}\"", label, text);
    }
    runs_.push_back({*first, *last});
  }
}

bool StepSet::Contains(int64_t step) const {
  return runs_.empty() ||
         std::ranges::any_of(runs_, [&](Run run) { return run.first <= step && step <= run.last; });
}

NameSet::NameSet(std::string_view text) : patterns_(Items(text)) {}

bool NameSet::Contains(std::string_view name) const {
  return patterns_.empty() || std::ranges::any_of(patterns_, [&](const std::string& pattern) {
           return fnmatch(pattern.c_str(), Folded(name).c_str(), 0) == 0;
         });
}

ProfilingOptions::ProfilingOptions(std::string_view label, const std::string& json) {
  if (Folded(json).empty()) return;
  const auto object = nlohmann::json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) Throw<ValueError>("{} must be a JSON object, not {}", label, json);
  for (const auto& item : object.items()) {
    const std::string key = Folded(item.key());
    const std::string where = fmt::format("{} in {}", key, label);
    std::string text =
        item.value().is_string() ? item.value().get<std::string>() : item.value().dump();
    if (key == "task_trace" || key == "training_trace") {
      (key == "task_trace" ? task_trace : training_trace) =
          ParseOption(where, text, true) == OptionValue(true);
    } else if (key == "max_size") {
      max_bytes = ParseMemorySize(where, text).value_or(INT64_MAX);
    } else if (key == "result_path") {
      if (!item.value().is_string()) Throw<ValueError>("{} must be a string, not {}", where, text);
      if (text.empty()) continue;
      CheckFolderPath(where, text);
      result_path = text;
    } else if (std::ranges::count(kAscendKeys, key) == 0) {
      unknown_keys.push_back(item.key());
    }
  }
}

}  // namespace rankwise::internal
