#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "rankwise/context/option_value.h"

// Option values as people type and read them.
namespace rankwise::internal {

// In lower case, without surrounding white space.
std::string Folded(std::string_view text);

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
