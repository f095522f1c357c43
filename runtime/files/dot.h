#pragma once

#include <string>
#include <string_view>

// Graphviz files in save_graphs_path.
namespace rankwise::internal {

// A label that shows `text` as it is.
std::string DotString(std::string_view text);

// Writes `name`.dot, a directed graph with these statements.
void SaveDot(const std::string& name, std::string_view title, std::string_view statements);

}  // namespace rankwise::internal
