#include "runtime/files/dot.h"

#include <fmt/core.h>

#include "rankwise/context/context.h"
#include "runtime/files/file.h"

namespace rankwise::internal {

std::string DotString(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') {
      quoted += {'\\', c};
    } else if (c == '&') {
      quoted += "&amp;";
    } else if (c == '\n') {
      quoted += "\\n";
    } else {
      quoted += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return quoted + '"';
}

void SaveDot(const std::string& name, std::string_view title, std::string_view statements) {
  const std::filesystem::path folder = GetContext().save_graphs_path;
  CreateFolder(folder);
  WriteAtomically(folder / (name + ".dot"), Durability::kSurvivesProcess, [&](const File& file) {
    file.Write(fmt::format("digraph {{\nlabel={}\nlabelloc=t\nnode [shape=box]\n{}}}\n",
                           DotString(title), statements));
  });
}

}  // namespace rankwise::internal
