#pragma once

#include <string>
#include <string_view>
#include <vector>

// This host, as the network sees it.
namespace rankwise::internal::sockets {

// One address of an interface that is up.
struct Interface {
  std::string name;
  std::string address;
  bool is_loopback;
  int megabits;  // In a second; 0 if the kernel does not say.
};

// The fastest first, and IPv4 before IPv6. Link-local addresses are left out.
std::vector<Interface> ListInterfaces();

// Those that the option network_interface names or, if it is empty, all but loopback. Throws a
// ValueError if it names none of them.
std::vector<Interface> ChooseInterfaces(std::string_view option);

std::vector<std::string> AddressesOf(const std::vector<Interface>& interfaces);

// Equal for processes that can reach each other's local sockets and count as one host.
std::string HostIdentity();

// Whether a name or an address can only mean this host.
bool IsLoopback(const std::string& host);

}  // namespace rankwise::internal::sockets
