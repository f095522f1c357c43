#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "runtime/files/file.h"

namespace rankwise::internal::trace {

// A file in the Chrome trace format that many ranks add to. Between any two additions it is whole,
// so it needs nobody to finish it.
class TraceFile {
 public:
  // Creates it, unless another rank has.
  TraceFile(const std::filesystem::path& path, int rank);

  // The rank that created it. Ranks that get the same answer see the same file.
  int creator() const { return creator_; }

  // Adds lines, each a comma and an event, unless the file would pass `max_bytes` or stays locked
  // for all of `patience`. Returns whether it did.
  bool Append(std::string_view lines, int64_t max_bytes, Seconds patience) const;
  // The same, but it throws rather than leave them out.
  void Append(std::string_view lines) const;

  // Visits the lines that the file holds now, many at a time.
  void ForEachBlock(const std::function<void(std::string_view)>& visit) const;

 private:
  File file_;
  int creator_ = 0;
  int64_t head_bytes_ = 0;
};

// The id of a rank's process in the file. Viewers take 0 for the kernel's.
constexpr int ProcessOf(int rank) { return rank + 1; }

std::string JsonString(std::string_view text);

}  // namespace rankwise::internal::trace
