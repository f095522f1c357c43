#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "launch/layout.h"
#include "runtime/backoff.h"

namespace rankwise::launch {

// Prints the ranks' output in whole lines, and keeps their logs.
class RankOutput {
 public:
  // Empties the logs. There are none if `log_folder` is empty.
  RankOutput(const Layout& layout, bool tagged, std::string log_folder);

  // `stream` is STDOUT_FILENO or STDERR_FILENO.
  void Add(int rank, int stream, std::string_view text);
  // Prints whole lines, and unfinished ones, such as prompts, that have waited a moment.
  void Flush(bool everything = false);
  // Prints the launcher's own text, on a line of its own.
  void Say(std::string_view text);

  // Whether a stream could not be written, as on a full disk.
  bool lost_any() const { return lost_any_; }

 private:
  using Source = std::pair<int, int>;  // A rank and a stream.
  struct Pending {
    std::string text;
    internal::Clock::time_point since;
  };
  std::string LogPath(int rank) const;
  void Print(Source source, std::string_view text);
  void Write(int stream, std::string_view text);
  void AppendToLog(int rank, std::string_view text);

  const int tag_width_;  // 0 for no tags.
  const std::string log_folder_;
  bool log_failed_ = false;
  bool lost_any_ = false;
  std::map<Source, Pending> pending_;
  std::map<int, int> unfinished_by_;  // For a stream in the middle of a line, whose line it is.
};

}  // namespace rankwise::launch
