#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "parallel/transport/socket/handshake.h"
#include "parallel/transport/socket/owned_socket.h"

namespace rankwise::internal::sockets {

struct Endpoint {
  std::string host;  // A name or an address.
  uint16_t port = 0;
};

// The places where a rank may be listening, the likeliest first.
struct Address {
  std::string local = {};  // A name among this host's abstract Unix sockets, or empty.
  std::vector<Endpoint> endpoints = {};
  bool may_be_late = false;       // It may not listen yet, so dialing goes on until it does.
  bool outlasts_outages = false;  // Dialing goes on while there is no route to it.
};

// Listens and dials on a thread of its own, and hands over each connection whose handshake has
// succeeded. Two ranks get one connection, even if both dial. Any thread may call it.
class SocketMaker {
 public:
  // These run on the maker's thread.
  struct Callbacks {
    std::function<void(int peer, std::unique_ptr<OwnedSocket>)> connected;
    // After each attempt that fails, with all that has gone wrong so far.
    std::function<void(int peer, std::string why, bool gives_up)> failed;
  };

  SocketMaker(const Credentials& credentials, Callbacks callbacks);
  ~SocketMaker();  // No callback runs afterwards.

  // For this user's processes on this host. Returns false if the name is taken.
  bool ListenLocally(const std::string& name);
  // On each of this host's `addresses` that allows it. With port 0 the system chooses. If another
  // port is taken on any of them, it listens on none.
  std::vector<Endpoint> Listen(const std::vector<std::string>& addresses, uint16_t port);
  void StopListening();

  void Dial(int peer, Address address);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace rankwise::internal::sockets
