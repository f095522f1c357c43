#pragma once

#include <utility>

// A closed connection tells of a death. So no child process, such as a data loader's worker, may
// keep one of its parent's sockets open.
namespace rankwise::internal::sockets {

// While this lives, a forked child closes the descriptor at once. An exec closes it too.
class NotInherited {
 public:
  explicit NotInherited(int descriptor);
  ~NotInherited();
  NotInherited(const NotInherited&) = delete;
  NotInherited& operator=(const NotInherited&) = delete;

 private:
  int descriptor_;
};

// A connected socket that never blocks.
class OwnedSocket {
 public:
  explicit OwnedSocket(int descriptor) : closer_{descriptor}, not_inherited_(descriptor) {}

  int descriptor() const { return closer_.descriptor; }

 private:
  struct Closer {
    ~Closer();
    int descriptor;
  };

  Closer closer_;  // It ends last, since the number may be reused once it is closed.
  NotInherited not_inherited_;
};

}  // namespace rankwise::internal::sockets
