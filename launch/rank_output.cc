#include "launch/rank_output.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "context/log.h"
#include "launch/posix.h"

namespace rankwise::launch {
namespace {

using internal::Clock;

constexpr auto kUnfinishedLineWaits = std::chrono::milliseconds(250);

bool WriteFile(const std::string& path, int mode, std::string_view text) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | mode, 0666));
  return file.get() >= 0 && WriteAll(file.get(), text);
}

}  // namespace

RankOutput::RankOutput(const Layout& layout, bool tagged, std::string log_folder)
    : tag_width_(tagged ? std::to_string(layout.size - 1).size() : 0),
      log_folder_(std::move(log_folder)) {
  if (log_folder_.empty()) return;
  std::error_code error;  // Opening the first log shows it.
  std::filesystem::create_directories(log_folder_, error);
  for (int rank = layout.first_rank; rank < layout.first_rank + layout.ranks; ++rank) {
    if (WriteFile(LogPath(rank), O_TRUNC, "")) continue;
    internal::Throw<IOError>("cannot write {}: {}", LogPath(rank),
                             error ? error.message() : std::strerror(errno));
  }
}

std::string RankOutput::LogPath(int rank) const {
  return std::filesystem::path(log_folder_) / fmt::format("rank-{}.log", rank);
}

void RankOutput::Add(int rank, int stream, std::string_view text) {
  Pending& pending = pending_[{rank, stream}];
  if (pending.text.empty() || text.find('\n') != std::string_view::npos)
    pending.since = Clock::now();
  pending.text += text;
}

void RankOutput::Flush(bool everything) {
  const Clock::time_point now = Clock::now();
  for (auto& [source, pending] : pending_) {
    const bool all = everything || now - pending.since > kUnfinishedLineWaits;
    const size_t length = all ? pending.text.size() : pending.text.rfind('\n') + 1;
    if (length == 0) continue;
    const std::string_view text = std::string_view(pending.text).substr(0, length);
    AppendToLog(source.first, text);
    Print(source, text);
    pending.text.erase(0, length);
  }
  std::erase_if(pending_, [](const auto& entry) { return entry.second.text.empty(); });
}

void RankOutput::Print(Source source, std::string_view text) {
  const auto [rank, stream] = source;
  const auto unfinished = unfinished_by_.extract(stream);
  if (text.back() != '\n') unfinished_by_[stream] = rank;
  if (tag_width_ == 0) return Write(stream, text);
  bool needs_tag = !unfinished || unfinished.mapped() != rank;
  std::string tagged = unfinished && needs_tag ? "\n" : "";
  for (const char byte : text) {
    // A progress bar returns to the start of its line, and would write over the tag.
    if (needs_tag && (byte != '\n' || !tagged.ends_with('\r')))
      tagged += fmt::format("[{:>{}}] ", rank, tag_width_);
    tagged += byte;
    needs_tag = byte == '\n' || byte == '\r';
  }
  Write(stream, tagged);
}

// A closed pipe is a signal, which stops the job.
void RankOutput::Write(int stream, std::string_view text) {
  if (WriteAll(stream, text) || errno == EPIPE || errno == EBADF || std::exchange(lost_any_, true))
    return;
  Say(internal::Message("the ranks' output is being lost: {}\n", std::strerror(errno)));
}

// Opened anew each time, since there may be more ranks than descriptors.
void RankOutput::AppendToLog(int rank, std::string_view text) {
  if (log_folder_.empty() || WriteFile(LogPath(rank), O_APPEND, text)) return;
  if (std::exchange(log_failed_, true)) return;
  Say(internal::Message("cannot write {}: {}\n", LogPath(rank), std::strerror(errno)));
}

void RankOutput::Say(std::string_view text) {
  if (unfinished_by_.erase(STDERR_FILENO) > 0) WriteAll(STDERR_FILENO, "\n");
  WriteAll(STDERR_FILENO, text);
}

}  // namespace rankwise::launch
