#pragma once

#include <string>
#include <string_view>
#include <vector>

// Text for a terminal.
namespace rankwise::launch {

// With control characters and invalid UTF-8 escaped.
std::string Printable(std::string_view text);

// Aligned columns of printable cells, indented by two spaces.
using Rows = std::vector<std::vector<std::string>>;
std::string Table(const Rows& rows);

// Such as "1 rank" or "2 ranks".
std::string Count(int64_t number, std::string_view noun);

}  // namespace rankwise::launch
