#include "runtime/cpu/shared_memory.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

namespace rankwise::internal {

std::unique_ptr<SharedMemory> SharedMemory::Create(const char* label, int64_t bytes) {
  // Growing a file past this limit would raise SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < static_cast<rlim_t>(bytes)) {
    return nullptr;
  }
  std::unique_ptr<SharedMemory> memory(new SharedMemory);
  const int descriptor = memory->owned_descriptor_ = memfd_create(label, MFD_CLOEXEC);
  if (descriptor < 0 || fchmod(descriptor, S_IRUSR | S_IWUSR) != 0 ||
      ftruncate(descriptor, bytes) != 0 || !memory->Map(descriptor, /*writable=*/true)) {
    return nullptr;
  }
  memory->address_.pid = getpid();
  memory->address_.descriptor = descriptor;
  return memory;
}

std::unique_ptr<SharedMemory> SharedMemory::Open(const Address& address, bool writable) {
  const std::string path = fmt::format("/proc/{}/fd/{}", address.pid, address.descriptor);
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink != 0 ||
      status.st_ino != address.inode) {
    return nullptr;
  }
  const int descriptor = open(path.c_str(), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  std::unique_ptr<SharedMemory> memory(new SharedMemory);
  const bool mapped = memory->Map(descriptor, writable) && memory->address_.inode == address.inode;
  close(descriptor);
  memory->address_ = address;
  return mapped ? std::move(memory) : nullptr;
}

bool SharedMemory::Map(int descriptor, bool writable) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) return false;
  void* const data = mmap(nullptr, status.st_size, PROT_READ | (writable ? PROT_WRITE : 0),
                          MAP_SHARED | MAP_NORESERVE, descriptor, 0);
  if (data == MAP_FAILED) return false;
  madvise(data, status.st_size, MADV_DONTDUMP);  // A core dump would touch every page.
  data_ = static_cast<std::byte*>(data);
  size_ = status.st_size;
  address_.inode = status.st_ino;
  return true;
}

SharedMemory::~SharedMemory() {
  if (data_ != nullptr) munmap(data_, size_);
  if (owned_descriptor_ >= 0) close(owned_descriptor_);
}

}  // namespace rankwise::internal
