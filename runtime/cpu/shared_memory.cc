#include "runtime/cpu/shared_memory.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>

#include "context/mutex.h"

namespace rankwise::internal {
namespace {

struct Mappings {
  Mutex mutex;
  std::set<SharedMemory*> all RW_GUARDED_BY(mutex);
};

Mappings& TheMappings() {
  static Mappings& mappings = []() -> Mappings& {
    pthread_atfork([] { TheMappings().mutex.lock(); }, [] { TheMappings().mutex.unlock(); },
                   [] {
                     Mappings& inherited = TheMappings();
                     const Lock lock(inherited.mutex, std::adopt_lock);
                     for (SharedMemory* memory : inherited.all) memory->RevokeAccess();
                   });
    return *new Mappings;
  }();
  return mappings;
}

// Growing a file past its limit would raise SIGXFSZ.
bool Resize(int descriptor, int64_t bytes) {
  return bytes <= SharedMemory::MaxFileBytes() && ftruncate(descriptor, bytes) == 0;
}

}  // namespace

int64_t SharedMemory::MaxFileBytes() {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, INT64_MAX));
}

std::unique_ptr<SharedMemory> SharedMemory::Create(const char* label, int64_t bytes) {
  const int descriptor = memfd_create(label, MFD_CLOEXEC);
  if (descriptor < 0) return nullptr;
  std::unique_ptr<SharedMemory> memory;
  struct stat status{};
  if (fchmod(descriptor, S_IRUSR | S_IWUSR) == 0 && Resize(descriptor, bytes) &&
      fstat(descriptor, &status) == 0) {
    memory = Map(descriptor, {0, bytes}, Access::kWrite, {getpid(), descriptor, status.st_ino});
  }
  if (memory) {
    memory->owns_file_ = true;
  } else {
    close(descriptor);
  }
  return memory;
}

std::unique_ptr<SharedMemory> SharedMemory::Open(const Address& address, Extent extent,
                                                 Access access) {
  const std::string path = fmt::format("/proc/{}/fd/{}", address.pid, address.descriptor);
  struct stat status{};
  const auto is_the_file = [&] {
    return S_ISREG(status.st_mode) && status.st_nlink == 0 && status.st_ino == address.inode &&
           status.st_size >= extent.offset + extent.bytes;
  };
  // The first look keeps this from opening a device or a pipe, and the second from a race.
  if (stat(path.c_str(), &status) != 0 || !is_the_file()) return nullptr;
  const int descriptor =
      open(path.c_str(), (access == Access::kWrite ? O_RDWR : O_RDONLY) | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  std::unique_ptr<SharedMemory> memory;
  if (fstat(descriptor, &status) == 0 && is_the_file())
    memory = Map(descriptor, extent, access, address);
  close(descriptor);
  return memory;
}

std::unique_ptr<SharedMemory> SharedMemory::Grow(Extent extent) const {
  if (!Resize(address_.descriptor, extent.offset + extent.bytes)) return nullptr;
  return Map(address_.descriptor, extent, Access::kWrite, address_);
}

std::unique_ptr<SharedMemory> SharedMemory::Map(int descriptor, Extent extent, Access access,
                                                const Address& address) {
  void* const data =
      mmap(nullptr, extent.bytes, PROT_READ | (access == Access::kWrite ? PROT_WRITE : 0),
           MAP_SHARED | MAP_NORESERVE, descriptor, extent.offset);
  if (data == MAP_FAILED) return nullptr;
  madvise(data, extent.bytes, MADV_DONTDUMP);  // A core dump would touch every page.
  return std::unique_ptr<SharedMemory>(
      new SharedMemory(static_cast<std::byte*>(data), extent, address));
}

SharedMemory::SharedMemory(std::byte* data, Extent extent, const Address& address)
    : data_(data), extent_(extent), address_(address) {
  Mappings& mappings = TheMappings();
  const Lock lock(mappings.mutex);
  mappings.all.insert(this);
}

SharedMemory::~SharedMemory() {
  Hide();
  Mappings& mappings = TheMappings();
  const Lock lock(mappings.mutex);
  mappings.all.erase(this);
  munmap(data_, size());
}

// A private mapping of the same pages shows the same bytes, and populating it copies each page.
bool SharedMemory::MakePrivate(const std::byte* data, int64_t bytes) const {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t begin = (data - data_) / page * page;
  return mmap(data_ + begin, data - data_ + bytes - begin, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_FIXED | MAP_POPULATE | MAP_NORESERVE, address_.descriptor,
              extent_.offset + begin) != MAP_FAILED;
}

void SharedMemory::RevokeAccess() {
  accessible_ = false;
  mprotect(data_, size(), PROT_NONE);
}

void SharedMemory::Hide() {
  if (std::exchange(owns_file_, false)) close(address_.descriptor);
}

}  // namespace rankwise::internal
