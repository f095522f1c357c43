#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace rankwise::internal {

// A mapped piece of a file that other processes of the same user can map too. The file has no name
// in any file system, so it needs no room in /dev/shm and is gone with its last user, however that
// ends. Pages cost nothing until they are touched.
//
// A forked child has no access to it. Otherwise it would see later writes, unlike in all other
// memory, and could change its parent's.
class SharedMemory {
 public:
  // How a process on the same host finds the file.
  struct Address {
    int pid = 0;
    int descriptor = -1;
    uint64_t inode = 0;  // Tells it from what that pid holds in another container.
  };

  // Whole pages of the file.
  struct Extent {
    int64_t offset;
    int64_t bytes;
  };

  enum class Access : uint8_t { kRead, kWrite };

  // The size that `ulimit -f` allows a file.
  static int64_t MaxFileBytes();

  // These three return null if the system refuses.
  static std::unique_ptr<SharedMemory> Create(const char* label, int64_t bytes);
  static std::unique_ptr<SharedMemory> Open(const Address& address, Extent extent, Access access);
  // For what Create() has returned, which must outlive the result. The file grows to hold `extent`.
  std::unique_ptr<SharedMemory> Grow(Extent extent) const;

  ~SharedMemory();
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;

  std::byte* data() const { return data_; }
  int64_t size() const { return extent_.bytes; }
  const Address& address() const { return address_; }
  bool is_accessible() const { return accessible_; }

  // For this process's own file. Gives the process a copy of the pages that hold these bytes, at
  // the same address and with no write of its own lost. Other processes keep the old pages.
  bool MakePrivate(const std::byte* data, int64_t bytes) const;

  // Closes the file, so that no further process can open it. Mappings stay.
  void Hide();

  // For a forked child. The addresses stay taken, so nothing else is mapped where a pointer leads.
  void RevokeAccess();

 private:
  SharedMemory(std::byte* data, Extent extent, const Address& address);
  static std::unique_ptr<SharedMemory> Map(int descriptor, Extent extent, Access access,
                                           const Address& address);

  std::byte* const data_;
  const Extent extent_;
  const Address address_;
  bool owns_file_ = false;
  bool accessible_ = true;
};

}  // namespace rankwise::internal
