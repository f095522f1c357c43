#include "parallel/transport/socket/owned_socket.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <set>

namespace rankwise::internal::sockets {
namespace {

// The lock is held across a fork, so that the child sees a whole set.
struct OpenSockets {
  std::mutex mutex;
  std::multiset<int> descriptors;
};

OpenSockets& TheOpenSockets() {
  static OpenSockets& open = *[] {
    const auto close_all = [] {
      for (const int descriptor : std::exchange(TheOpenSockets().descriptors, {}))
        close(descriptor);
      TheOpenSockets().mutex.unlock();
    };
    pthread_atfork([] { TheOpenSockets().mutex.lock(); }, [] { TheOpenSockets().mutex.unlock(); },
                   close_all);
    return new OpenSockets;
  }();
  return open;
}

}  // namespace

NotInherited::NotInherited(int descriptor) : descriptor_(descriptor) {
  fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  OpenSockets& open = TheOpenSockets();
  const std::lock_guard lock(open.mutex);
  open.descriptors.insert(descriptor);
}

NotInherited::~NotInherited() {
  OpenSockets& open = TheOpenSockets();
  const std::lock_guard lock(open.mutex);
  open.descriptors.extract(descriptor_);
}

OwnedSocket::Closer::~Closer() { close(descriptor); }

}  // namespace rankwise::internal::sockets
