#pragma once

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rankwise/context/option_value.h"

// Option values as people type and read them.
namespace rankwise::internal {

inline std::string_view Trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// In lower case, without surrounding white space.
inline std::string Folded(std::string_view text) {
  std::string folded(Trimmed(text));
  for (char& c : folded) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return folded;
}

// Whether an entry of the environment, NAME=VALUE, sets `name`. Its letter case does not matter.
inline bool SetsVariable(std::string_view entry, std::string_view name) {
  return Folded(entry).starts_with(Folded(name) + '=');
}

// An empty text has one part.
inline std::vector<std::string_view> SplitAt(char separator, std::string_view text) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= text.size(); start += parts.back().size() + 1)
    parts.push_back(text.substr(start, text.find(separator, start) - start));
  return parts;
}

std::optional<int64_t> ParseInteger(std::string_view text);

struct Unit {
  std::string_view name;  // In lower case.
  double factor;
};
// A number followed by one of `units`.
std::optional<double> ParseQuantity(std::string_view text, std::span<const Unit> units);

// Reads `text` as a value of the same type as `like`, or throws a ValueError that names `label`.
OptionValue ParseOption(std::string_view label, std::string_view text, const OptionValue& like);

std::string_view TypeName(const OptionValue& value);
std::string ToText(const OptionValue& value);

}  // namespace rankwise::internal
