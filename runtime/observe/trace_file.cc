#include "runtime/observe/trace_file.h"

#include <fcntl.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "context/log.h"
#include "context/option_text.h"

namespace rankwise::internal::trace {
namespace {

constexpr Seconds kLongPatience(10);
constexpr std::string_view kOpening = R"({"otherData":{"created_by_rank":)";
constexpr std::string_view kClosing = "]}\n";

[[noreturn]] void ThrowLocked(const File& file) {
  Throw<IOError>("cannot write \"{}\": another rank keeps it locked", file.name());
}

}  // namespace

TraceFile::TraceFile(const std::filesystem::path& path, int rank) : file_(path, O_RDWR | O_CREAT) {
  const File::Lock lock(file_, kLongPatience);
  if (!lock.held()) ThrowLocked(file_);
  if (file_.size() == 0) {
    try {
      // With a first event in place, every other follows a comma.
      file_.Write(fmt::format(R"({0}{1}}},"traceEvents":[{{"ph":"M","name":"process_sort_index",)"
                              R"("pid":{2},"args":{{"sort_index":{1}}}}}{3}{4})",
                              kOpening, rank, ProcessOf(rank), '\n', kClosing));
    } catch (const IOError&) {
      std::error_code ignored;
      file_.Truncate(0);
      std::filesystem::remove(path, ignored);
      throw;
    }
  }
  const std::string head = file_.ReadAt(0, std::min<int64_t>(file_.size(), 256));
  if (!head.starts_with(kOpening)) Throw<IOError>("\"{}\" is not a timeline", file_.name());
  creator_ =
      ParseInteger(head.substr(kOpening.size(), head.find('}') - kOpening.size())).value_or(0);
  head_bytes_ = head.find('\n') + 1;
}

bool TraceFile::Append(std::string_view lines, int64_t max_bytes, Seconds patience) const {
  if (lines.empty()) return true;
  const File::Lock lock(file_, patience);
  if (!lock.held()) return false;
  const int64_t size = file_.size();
  if (std::ssize(lines) > max_bytes - size) return false;
  file_.Seek(size - kClosing.size());
  try {
    file_.Write(std::string(lines).append(kClosing));
  } catch (const IOError&) {
    file_.Truncate(size);
    file_.Seek(size - kClosing.size());
    file_.Write(kClosing);
    throw;
  }
  return true;
}

void TraceFile::Append(std::string_view lines) const {
  if (!Append(lines, INT64_MAX, kLongPatience)) ThrowLocked(file_);
}

void TraceFile::ForEachBlock(const std::function<void(std::string_view)>& visit) const {
  constexpr int64_t kBlockBytes = 1 << 20;
  int64_t end = 0;
  {
    const File::Lock lock(file_, kLongPatience);  // On NFS, this refreshes what is cached.
    end = file_.size() - kClosing.size();
  }
  std::string block;
  for (int64_t offset = head_bytes_; offset < end; offset += kBlockBytes) {
    block += file_.ReadAt(offset, std::min(kBlockBytes, end - offset));
    const size_t whole = block.rfind('\n') + 1;
    if (whole > 0) visit(std::string_view(block).substr(0, whole));
    block.erase(0, whole);
  }
}

std::string JsonString(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return c >= ' ' && c < 127 && c != '"' && c != '\\';
  };
  if (std::ranges::all_of(text, is_plain)) return fmt::format("\"{}\"", text);
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace rankwise::internal::trace
