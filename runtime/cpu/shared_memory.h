#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace rankwise::internal {

// Memory that other processes of the same user can map. It has no name in any file system, so it
// needs no room in /dev/shm and is gone with its last user, however that ends. Pages cost nothing
// until they are touched.
class SharedMemory {
 public:
  // How a process on the same host finds it.
  struct Address {
    int pid = 0;
    int descriptor = -1;
    uint64_t inode = 0;  // Tells it from what that pid holds in another container.
  };

  // Both return null if the system refuses.
  static std::unique_ptr<SharedMemory> Create(const char* label, int64_t bytes);
  static std::unique_ptr<SharedMemory> Open(const Address& address, bool writable);

  ~SharedMemory();
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  const Address& address() const { return address_; }

 private:
  SharedMemory() = default;
  bool Map(int descriptor, bool writable);

  std::byte* data_ = nullptr;
  int64_t size_ = 0;
  Address address_;
  int owned_descriptor_ = -1;
};

}  // namespace rankwise::internal
