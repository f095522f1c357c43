#include "parallel/transport/socket/interfaces.h"

#include <fmt/format.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <asio/ip/tcp.hpp>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <set>

#include "context/launcher.h"
#include "context/log.h"
#include "context/option_text.h"

namespace rankwise::internal::sockets {
namespace {

// As NCCL_SOCKET_IFNAME has it, a list that starts with ^ names what to leave out.
bool IsChosen(const Interface& interface, std::string_view option) {
  const bool leaves_out = option.empty() || option.starts_with('^');
  if (option.starts_with('^')) option.remove_prefix(1);
  const bool named = std::ranges::any_of(SplitAt(',', option), [&](std::string_view entry) {
    const std::string pattern = Folded(entry);
    return fnmatch(pattern.c_str(), Folded(interface.name).c_str(), 0) == 0 ||
           fnmatch(pattern.c_str(), interface.address.c_str(), 0) == 0;
  });
  return leaves_out ? !named && !interface.is_loopback : named;
}

}  // namespace

std::vector<Interface> ListInterfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0)
    Throw<RuntimeError>("cannot list the network interfaces: {}", std::strerror(errno));
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr == nullptr ? AF_UNSPEC : entry->ifa_addr->sa_family;
    if ((family != AF_INET && family != AF_INET6) || (entry->ifa_flags & IFF_UP) == 0) continue;
    asio::ip::tcp::endpoint endpoint;
    std::memcpy(endpoint.data(), entry->ifa_addr,
                family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
    const asio::ip::address address = endpoint.address();
    if (address.is_v6() && address.to_v6().is_link_local()) continue;
    int megabits = 0;
    std::ifstream(fmt::format("/sys/class/net/{}/speed", entry->ifa_name)) >> megabits;
    interfaces.push_back(
        {entry->ifa_name, address.to_string(), address.is_loopback(), std::max(megabits, 0)});
  }
  std::ranges::stable_sort(interfaces, {}, [](const Interface& interface) {
    return std::pair(-interface.megabits, interface.address.find(':') != std::string::npos);
  });
  return interfaces;
}

std::vector<Interface> ChooseInterfaces(std::string_view option) {
  option = Trimmed(option);
  std::vector<Interface> chosen;
  std::set<std::string> names;
  for (const Interface& interface : ListInterfaces()) {
    names.insert(interface.name);
    if (IsChosen(interface, option)) chosen.push_back(interface);
  }
  if (chosen.empty() && !option.empty()) {
    Throw<ValueError>("network_interface \"{}\" leaves none of the interfaces of {}, which has {}",
                      option, HostName(), fmt::join(names, ", "));
  }
  return chosen;
}

std::vector<std::string> AddressesOf(const std::vector<Interface>& interfaces) {
  std::vector<std::string> addresses;
  for (const Interface& interface : interfaces) {
    if (std::ranges::count(addresses, interface.address) == 0)
      addresses.push_back(interface.address);
  }
  return addresses;
}

std::string HostIdentity() {
  std::string machine;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> machine;
  std::error_code ignored;
  const std::filesystem::path network = std::filesystem::read_symlink("/proc/self/ns/net", ignored);
  return fmt::format("{} {} {}", HostName(), machine, network.native());
}

bool IsLoopback(const std::string& host) {
  asio::error_code error;
  const asio::ip::address address = asio::ip::make_address(host, error);
  return error ? Folded(host) == "localhost" : address.is_loopback();
}

}  // namespace rankwise::internal::sockets
