#include "launch/text.h"

#include <fmt/format.h>

#include <algorithm>

namespace rankwise::launch {

std::string Printable(std::string_view text) {
  std::string printable;
  // Piece by piece, since fmt would escape quotation marks too.
  for (size_t start = 0;;) {
    const size_t end = std::min(text.find('"', start), text.size());
    // The spaces keep fmt's decoder from reaching the end inside a cut character.
    const std::string quoted =
        fmt::format("{:?}", std::string(text.substr(start, end - start)) + "   ");
    printable += quoted.substr(1, quoted.size() - 5);
    if (end == text.size()) return printable;
    printable += '"';
    start = end + 1;
  }
}

std::string Table(const Rows& rows) {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], Printable(row[i]).size());
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      text += fmt::format("  {:<{}}", Printable(row[i]), widths[i]);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string Count(int64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", number, noun, number == 1 ? "" : "s");
}

}  // namespace rankwise::launch
