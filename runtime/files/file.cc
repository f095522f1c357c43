#include "runtime/files/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "context/log.h"
#include "context/write.h"
#include "runtime/backoff.h"

namespace rankwise::internal {

namespace fs = std::filesystem;

File::File(const fs::path& path, int flags, const fs::path& shown_as)
    : name_(shown_as.empty() ? path : shown_as) {
  if (name_.find('\0') != std::string::npos) Throw<ValueError>("a path holds a NUL character");
  descriptor_ = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor_ < 0) Fail((flags & O_ACCMODE) == O_RDONLY ? "read" : "write");
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

void File::Fail(std::string_view action) const {
  Throw<IOError>("cannot {} \"{}\": {}", action, name_, std::generic_category().message(errno));
}

int64_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) Fail("read");
  return status.st_size;
}

void File::ReadAt(int64_t offset, void* data, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(descriptor_, static_cast<char*>(data) + done, bytes - done, offset + done);
    if (count == 0) Throw<IOError>("\"{}\" is cut short", name_);
    if (count < 0 && errno != EINTR) Fail("read");
    done += std::max<ssize_t>(count, 0);
  }
}

std::string File::ReadAt(int64_t offset, int64_t bytes) const {
  std::string text(bytes, '\0');
  ReadAt(offset, text.data(), bytes);
  return text;
}

void File::Write(std::string_view bytes) const {
  if (!WriteAll(descriptor_, bytes)) Fail("write");
}

void File::Seek(int64_t offset) const {
  if (lseek(descriptor_, offset, SEEK_SET) < 0) Fail("write");
}

bool File::Truncate(int64_t size) const {
  return WithoutFileSizeSignal([&] { return ftruncate(descriptor_, size) == 0; });
}

void File::Sync() const {
  if (fsync(descriptor_) != 0 && errno != EINVAL) Fail("write");  // Some file systems have none.
}

void File::Close() {
  if (close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) Fail("write");
}

File::Lock::Lock(const File& file, Seconds patience) : file_(file) {
  const Clock::time_point start = Clock::now();
  for (Backoff backoff(Backoff::Style::kSleep); flock(file.descriptor_, LOCK_EX | LOCK_NB) != 0;
       backoff.Pause()) {
    if (errno != EWOULDBLOCK && errno != EINTR) file.Fail("lock");
    if (Clock::now() - start > patience) return;
  }
  held_ = true;
}

File::Lock::~Lock() {
  if (held_) flock(file_.descriptor_, LOCK_UN);
}

void WriteAtomically(const fs::path& path, Durability durability,
                     const std::function<void(const File&)>& write) {
  std::error_code error;
  // Past links, even one whose target does not exist yet. A loop fails in weakly_canonical.
  fs::path target = fs::absolute(path, error);
  for (int hops = 0; hops < 40 && fs::is_symlink(target, error); ++hops) {
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  target = fs::weakly_canonical(target, error);
  if (error) Throw<IOError>("cannot write \"{}\": {}", path.string(), error.message());
  const fs::file_status earlier = fs::status(target, error);
  if (fs::exists(earlier) && !fs::is_regular_file(earlier)) {
    Throw<IOError>("cannot write \"{}\": it is not a regular file", path.string());
  }
  std::random_device entropy;
  const fs::path draft =
      target.parent_path() / fmt::format(".rankwise-{:08x}{:08x}.tmp", entropy(), entropy());
  File file(draft, O_WRONLY | O_CREAT | O_EXCL, path);
  try {
    if (fs::exists(earlier)) fs::permissions(draft, earlier.permissions(), error);
    write(file);
    if (durability == Durability::kSurvivesPowerCut) file.Sync();
    file.Close();
    fs::rename(draft, target, error);
    if (error) Throw<IOError>("cannot write \"{}\": {}", path.string(), error.message());
  } catch (...) {
    fs::remove(draft, error);
    throw;
  }
  if (durability == Durability::kSurvivesPowerCut) File(target.parent_path(), O_RDONLY).Sync();
}

void CreateFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) Throw<IOError>("cannot create \"{}\": {}", folder.string(), error.message());
}

std::string FileNamePart(std::string_view name) {
  constexpr size_t kMaxBytes = 96;
  size_t length = std::min(name.size(), kMaxBytes);
  while (length > 0 && length < name.size() && (name[length] & 0xc0) == 0x80) --length;  // UTF-8.
  std::string part(name.substr(0, length));
  for (char& c : part) {
    if (c == '/' || static_cast<unsigned char>(c) < ' ') c = '_';
  }
  return part;
}

}  // namespace rankwise::internal
