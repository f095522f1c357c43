#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Which hosts run how many ranks. Bad input throws a ValueError.
namespace rankwise::launch {

inline constexpr int kMaxRanks = 1 << 20;

struct Host {
  std::string name;
  int ranks = 0;  // 0 where the user gave no number.
  int limit = kMaxRanks;
  bool operator==(const Host&) const = default;
};

// Reads a list or a host file: `a`, `a:4`, `a 4` or `a slots=4 max_slots=8`, separated by commas,
// spaces or lines, with # comments. `source` names the text in errors.
std::vector<Host> ParseHosts(std::string_view text, std::string_view source);

// Gives each host once, with at least one rank. Numbered entries are filled in order, and the
// others share what is left evenly. With no `ranks`, all must be numbered.
std::vector<Host> ShareOut(std::vector<Host> hosts, std::optional<int> ranks);

}  // namespace rankwise::launch
