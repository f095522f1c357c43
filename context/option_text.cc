#include "context/option_text.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "context/log.h"

namespace rankwise::internal {

std::optional<int64_t> ParseInteger(std::string_view text) {
  text = Trimmed(text);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

std::optional<double> ParseQuantity(std::string_view text, std::span<const Unit> units) {
  double number = 0;
  text = Trimmed(text);
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  const auto unit = std::ranges::find(units, Folded({end, text.end()}), &Unit::name);
  if (error != std::errc() || unit == units.end()) return std::nullopt;
  return number * unit->factor;
}

OptionValue ParseOption(std::string_view label, std::string_view text, const OptionValue& like) {
  if (std::holds_alternative<bool>(like.variant())) {
    const std::string word = Folded(text);
    if (word == "1" || word == "true" || word == "on" || word == "yes") return true;
    if (word == "0" || word == "false" || word == "off" || word == "no") return false;
    Throw<ValueError>("{} must be 1, true, on or yes, or their opposite, not \"{}\"", label, text);
  }
  if (std::holds_alternative<int64_t>(like.variant())) {
    if (const std::optional<int64_t> value = ParseInteger(text)) return *value;
    Throw<ValueError>("{} must be a whole number, not \"{}\"", label, text);
  }
  if (std::holds_alternative<Seconds>(like.variant())) {
    constexpr Unit kUnits[] = {{"", 1},   {"ms", 1e-3}, {"s", 1},
                               {"m", 60}, {"min", 60},  {"h", 3600}};
    if (Folded(text) == "infinite") return kForever;
    if (const std::optional<double> seconds = ParseQuantity(text, kUnits)) return *seconds;
    Throw<ValueError>("{} must be a time such as 90, 90s, 10m, 2h or inf, not \"{}\"", label, text);
  }
  return Trimmed(text);
}

std::string_view TypeName(const OptionValue& value) {
  constexpr std::string_view kNames[] = {"bool", "integer", "duration", "string", "mode"};
  return kNames[value.variant().index()];
}

std::string ToText(const OptionValue& value) {
  struct {
    std::string operator()(bool flag) const { return flag ? "true" : "false"; }
    std::string operator()(int64_t number) const { return std::to_string(number); }
    std::string operator()(Seconds time) const { return fmt::format("{} s", time.count()); }
    std::string operator()(const std::string& text) const { return '"' + text + '"'; }
    std::string operator()(Mode mode) const { return mode == Mode::kGraph ? "graph" : "PyNative"; }
  } constexpr kFormat;
  return std::visit(kFormat, value.variant());
}

}  // namespace rankwise::internal
