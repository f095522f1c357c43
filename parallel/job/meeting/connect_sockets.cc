#include "parallel/job/meeting/connect_sockets.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "context/log.h"
#include "parallel/job/meeting/secret.h"
#include "parallel/transport/socket/interfaces.h"
#include "parallel/transport/socket/socket_transport.h"
#include "rankwise/context/context.h"

namespace rankwise::internal {
namespace {

using nlohmann::json;
using Texts = std::vector<std::string>;

// What each rank says first. Rank 0's name and seed are the job's.
struct Arrival {
  std::string host;
  std::string name;
  std::string seed;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Arrival, host, name, seed)

// What each rank says second.
struct Listening {
  std::vector<std::pair<std::string, uint16_t>> endpoints;
  std::string error;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Listening, endpoints, error)

template <class T>
std::vector<T> GatherValues(Meeting& meeting, const T& own) {
  const Texts texts = meeting.Gather(json(own).dump(-1, ' ', true, json::error_handler_t::replace));
  std::vector<T> values;
  try {
    for (const std::string& text : texts) values.push_back(json::parse(text));
  } catch (const json::exception&) {
    Throw<MismatchError>("rank {} runs another version of Rankwise", values.size());
  }
  return values;
}

Transport::Position PositionOf(int rank, const std::vector<Arrival>& arrivals) {
  Transport::Position position = {rank, static_cast<int>(arrivals.size()), rank, 0, 0};
  for (int other = 0; other < position.size; ++other) {
    if (arrivals[other].host != arrivals[rank].host) continue;
    position.host_leader = std::min(position.host_leader, other);
    position.local_rank += other < rank ? 1 : 0;
    ++position.local_size;
  }
  return position;
}

std::string LocalNameOf(const std::string& job, int rank) {
  return fmt::format("rankwise-{}-{}", job, rank);
}

Listening Listen(sockets::SocketTransport& transport, const std::string& job) {
  const Transport::Position& position = transport.position();
  if (!transport.maker().ListenLocally(LocalNameOf(job, position.rank)))
    Throw<RuntimeError>("another process has joined with the same rank");
  Listening listening;
  if (position.local_size == position.size) return listening;
  const Texts addresses =
      sockets::AddressesOf(sockets::ChooseInterfaces(GetContext().network_interface));
  for (const auto& [address, port] : transport.maker().Listen(addresses, 0))
    listening.endpoints.emplace_back(address, port);
  return listening;
}

void ThrowIfAnyFailed(const std::vector<Listening>& ranks, int rank) {
  if (!ranks[rank].error.empty()) throw RuntimeError(ranks[rank].error);
  const auto guilty = std::ranges::find_if_not(ranks, &std::string::empty, &Listening::error);
  if (guilty != ranks.end()) throw PeerError(guilty->error);
}

// An address that this host has too, such as that of a container bridge, would lead back here. It
// is kept as a last resort, for containers that differ in name and share their network.
sockets::Address RemoteAddress(const Listening& peer, const Texts& own_addresses) {
  sockets::Address address;
  for (const auto& [host, port] : peer.endpoints) address.endpoints.push_back({host, port});
  std::ranges::stable_partition(address.endpoints, [&](const sockets::Endpoint& endpoint) {
    return std::ranges::count(own_addresses, endpoint.host) == 0;
  });
  return address;
}

}  // namespace

std::shared_ptr<Transport> ConnectSockets(Meeting& meeting, int rank) {
  const std::vector<Arrival> arrivals = GatherValues<Arrival>(
      meeting, {sockets::HostIdentity(), rank == 0 ? sockets::RandomText(16) : "",
                rank == 0 ? sockets::RandomText(32) : ""});
  const Transport::Position position = PositionOf(rank, arrivals);
  const Arrival& first = arrivals.front();
  // The seed has travelled. It is the whole secret only if the user has given none.
  const std::string secret = meeting.secret().empty() ? GivenSecret() : meeting.secret();
  const sockets::Credentials credentials = {
      sockets::DigestOf(first.name), sockets::DigestOf(first.seed + secret), rank, position.size};
  std::shared_ptr<sockets::SocketTransport> transport;
  Listening own;
  try {
    transport = std::make_shared<sockets::SocketTransport>(credentials, position);
    own = Listen(*transport, first.name);
  } catch (const Error& error) {
    own.error = Message("rank {} on {} could not start ({})", rank, HostName(),
                        WithoutPrefix(error.what()));
  }

  const std::vector<Listening> ranks = GatherValues(meeting, own);
  ThrowIfAnyFailed(ranks, rank);
  const Texts own_addresses = sockets::AddressesOf(sockets::ListInterfaces());
  std::map<int, sockets::Address> addresses;
  for (int other = 0; other < position.size; ++other) {
    addresses[other] = arrivals[other].host == arrivals[rank].host
                           ? sockets::Address{.local = LocalNameOf(first.name, other)}
                           : RemoteAddress(ranks[other], own_addresses);
  }
  transport->SetAddresses(std::move(addresses));
  return transport;
}

}  // namespace rankwise::internal
