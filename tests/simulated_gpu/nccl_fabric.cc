#include "tests/simulated_gpu/nccl_fabric.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "tests/simulated_gpu/devices.h"

namespace simulated_gpu {
namespace {

struct Id {
  pid_t process;
  int descriptor;
  int64_t created;

  std::string name() const { return fmt::format("simulated-nccl-{}-{}", process, created); }
  std::string path() const { return fmt::format("/proc/{}/fd/{}", process, descriptor); }
  bool IsOpen() const {
    std::error_code ignored;
    return std::filesystem::read_symlink(path(), ignored).string().starts_with("/memfd:" + name());
  }
};

Id Unpack(const ncclUniqueId& packed) {
  Id id{};
  std::memcpy(&id, &packed, sizeof(id));
  return id;
}

}  // namespace

size_t Channel::Write(std::span<const std::byte> bytes) {
  const size_t at = written % sizeof(ring);
  const size_t count = std::min({bytes.size(), sizeof(ring) - at, sizeof(ring) - (written - read)});
  std::copy_n(bytes.data(), count, ring + at);
  written += count;
  return count;
}

size_t Channel::Read(std::span<std::byte> bytes) {
  const size_t at = read % sizeof(ring);
  const size_t count = std::min({bytes.size(), sizeof(ring) - at, written - read});
  std::copy_n(ring + at, count, bytes.data());
  read += count;
  return count;
}

ncclUniqueId CreateFabric() {
  Id id{getpid(), -1, Clock::now().time_since_epoch().count()};
  id.descriptor = memfd_create(id.name().c_str(), MFD_CLOEXEC);
  Require(id.descriptor >= 0 && ftruncate(id.descriptor, sizeof(Fabric)) == 0, ncclSystemError);
  ncclUniqueId packed{};
  std::memcpy(&packed, &id, sizeof(id));
  return packed;
}

std::shared_ptr<Fabric> AttachFabric(const ncclUniqueId& packed) {
  const Id id = Unpack(packed);
  Require(id.IsOpen(), ncclSystemError);
  const int descriptor = open(id.path().c_str(), O_RDWR | O_CLOEXEC);
  void* memory = mmap(nullptr, sizeof(Fabric), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  close(descriptor);
  Require(memory != MAP_FAILED, ncclSystemError);
  madvise(memory, sizeof(Fabric), MADV_DONTDUMP);  // A core dump would fill its untouched pages.
  return {static_cast<Fabric*>(memory), [](Fabric* fabric) { munmap(fabric, sizeof(Fabric)); }};
}

void CloseFabricIfCreator(const ncclUniqueId& packed) {
  const Id id = Unpack(packed);
  if (id.process == getpid() && id.IsOpen()) close(id.descriptor);
}

}  // namespace simulated_gpu
