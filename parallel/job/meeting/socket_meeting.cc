#include "parallel/job/meeting/socket_meeting.h"

#include <fmt/format.h>

#include <deque>
#include <numeric>

#include "context/log.h"
#include "parallel/transport/exchange.h"
#include "parallel/transport/socket/interfaces.h"
#include "parallel/transport/tags.h"

namespace rankwise::internal {

SocketMeeting::SocketMeeting(MeetingPoint point, int rank, int size, Seconds timeout)
    : point_(std::move(point)),
      rank_(rank),
      size_(size),
      wait_(rank, timeout),
      transport_(std::make_shared<sockets::SocketTransport>(
          sockets::Credentials{sockets::DigestOf(point_.name),
                               sockets::DigestOf("meeting " + point_.secret), rank, size},
          Transport::Position{.rank = rank, .size = size})) {
  if (rank == 0) {
    Listen();
    return;
  }
  sockets::Address address = {.local = point_.LocalName(), .may_be_late = true};
  for (const uint16_t port : point_.Ports()) {
    for (const std::string& host : point_.hosts) address.endpoints.push_back({host, port});
  }
  transport_->SetAddresses({{0, address}});
}

// On every interface, since other hosts may know this one by any of them.
void SocketMeeting::Listen() {
  if (!transport_->maker().ListenLocally(point_.LocalName())) {
    Throw<RuntimeError>(
        "another process on {} is waiting as rank 0 of job {}. Give each job a MASTER_PORT of its "
        "own, and each process a RANK",
        HostName(), point_.name);
  }
  const std::vector<std::string> addresses = sockets::AddressesOf(sockets::ChooseInterfaces(""));
  if (point_.hosts.empty() || addresses.empty()) return;
  for (const uint16_t port : point_.Ports()) {
    if (!transport_->maker().Listen(addresses, port).empty()) return;
  }
  Throw<RuntimeError>("rank 0 on {} finds ports {} taken. Choose another MASTER_PORT", HostName(),
                      fmt::join(point_.Ports(), ", "));
}

std::vector<std::string> SocketMeeting::Gather(const std::string& own) {
  return SplitLines(rank_ == 0 ? Lead(own) : Follow(own), size_);
}

std::string SocketMeeting::Lead(const std::string& own) {
  std::deque<IncomingText> incoming;
  for (int rank = 1; rank < size_; ++rank)
    incoming.emplace_back(*transport_, Route{rank, kTextTag});
  std::vector<int> missing(size_ - 1);
  std::iota(missing.begin(), missing.end(), 1);
  const auto details = [&] {
    if (!point_.hosts.empty()) {
      return fmt::format("{}\n  they need rank 0's secret and size, and {} must lead to {}",
                         DescribeMissing(missing), point_.hosts.front(), HostName());
    }
    const bool is_by_address = sockets::IsLoopback(Variable("MASTER_ADDR"));
    return DescribeMissing(missing) +
           (is_by_address ? "\n  with this MASTER_ADDR, only this host's ranks can join" : "");
  };
  const auto tell = [&](const std::string& news) {
    for (int rank = 1; rank < size_; ++rank) {
      if (!std::ranges::binary_search(missing, rank)) transport_->Notify(rank, news);
    }
  };
  for (;; wait_.Pause(details)) {
    transport_->Progress();
    if (const std::vector<int> lost = transport_->LostPeers(); !lost.empty()) {
      const std::string news = fmt::format("\n  gone again: {}{}", DescribeRanks(lost), details());
      tell(news);
      Throw<PeerError>("the job cannot start{}", news);
    }
    std::erase_if(missing, [&](int rank) { return incoming[rank - 1].Done(); });
    if (missing.empty()) break;
    if (wait_.IsTimeForNews()) tell(details());
  }
  transport_->maker().StopListening();

  std::vector<std::string> texts = {own};
  for (const IncomingText& text : incoming) texts.emplace_back(text.text());
  std::string all = JoinLines(texts);
  for (int rank = 1; rank < size_; ++rank) {
    OutgoingText answer(*transport_, {rank, kTextTag}, all);
    while (!answer.Done()) wait_.Pause([&] { return DescribeMissing({rank}); });
  }
  return all;
}

std::string SocketMeeting::Follow(const std::string& own) {
  const auto news = [&] {
    for (std::string& notice : transport_->TakeNotices()) news_ = std::move(notice);
    return news_;
  };
  const auto details = [&] {
    const std::string faults = transport_->DialingFaults(0);
    return faults.empty() ? news() : "\n  rank 0 has not arrived, or cannot be reached" + faults;
  };
  OutgoingText outgoing(*transport_, {0, kTextTag}, own);
  IncomingText all(*transport_, {0, kTextTag});
  try {
    while (!outgoing.Done() || !all.Done()) wait_.Pause(details);
  } catch (const PeerError& error) {
    throw PeerError(error.what() + news());
  }
  return std::string(all.text());
}

}  // namespace rankwise::internal
