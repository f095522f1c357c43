// Ranks of the socket transport within one process, on loopback.

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <future>
#include <list>
#include <thread>

#include "parallel/transport/exchange.h"
#include "parallel/transport/socket/socket_transport.h"
#include "rankwise/context/error.h"

namespace rankwise::internal::sockets {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;
using Rank = std::shared_ptr<SocketTransport>;

Rank MakeRank(int rank, int size, std::string_view secret = "secret",
              std::string_view job = "job") {
  return std::make_shared<SocketTransport>(Credentials{DigestOf(job), DigestOf(secret), rank, size},
                                           Transport::Position{.rank = rank, .size = size});
}

struct Ranks : std::vector<Rank> {
  explicit Ranks(int size) {
    for (int rank = 0; rank < size; ++rank)
      addresses[rank].endpoints =
          emplace_back(MakeRank(rank, size))->maker().Listen({"127.0.0.1"}, 0);
    for (const Rank& rank : *this) rank->SetAddresses(addresses);
  }

  template <class Body>
  void OnEach(const Body& body) const {
    std::vector<std::jthread> threads;
    for (const Rank& rank : *this) threads.emplace_back([&] { body(*rank); });
  }

  std::map<int, Address> addresses;
};

void ExpectToTalk(const Ranks& ranks) {
  SendText(*ranks[1], 0, "hello");
  EXPECT_EQ(ReceiveText(*ranks[0], 1), "hello");
}

void AwaitLoss(SocketTransport& rank) {
  for (; rank.LostPeers().empty(); std::this_thread::yield()) rank.Progress();
}

int CountSockets() {
  return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"),
                               [](const auto& entry) { return entry.is_socket(); });
}

int DialPlainly(const Address& address) {
  const int descriptor = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in place = {
      AF_INET, htons(address.endpoints[0].port), {htonl(INADDR_LOOPBACK)}, {}};
  EXPECT_EQ(connect(descriptor, reinterpret_cast<const sockaddr*>(&place), sizeof(place)), 0);
  return descriptor;
}

TEST(Sockets, ConnectLazilyAndOnceEvenIfBothDial) {
  constexpr int kSize = 32;
  const int before = CountSockets();
  const Ranks ranks(kSize);
  EXPECT_EQ(CountSockets() - before, kSize);
  ranks.OnEach([](SocketTransport& rank) {
    const auto texts = AllGatherTexts(&rank, std::to_string(rank.position().rank));
    EXPECT_EQ(texts.at(kSize - 1), "31");
  });
  // Each has its listener, and its peers at distances of 1, 2, 4 and 8 both ways, and of 16.
  while (CountSockets() - before > kSize * (1 + 9)) std::this_thread::yield();
  EXPECT_EQ(CountSockets() - before, kSize * (1 + 9));
  ranks.OnEach([](SocketTransport& rank) { rank.Disconnect(); });
  EXPECT_EQ(CountSockets(), before);
}

TEST(Sockets, PassOverAddressesThatLeadElsewhere) {
  const Ranks ranks(3);
  const Rank other_job = MakeRank(0, 3, "secret", "another job");
  Address address = {.local = "rankwise-test-of-nobody",
                     .endpoints = other_job->maker().Listen({"127.0.0.1"}, 0)};
  const Rank other_secret = MakeRank(0, 3, "another secret");
  address.endpoints.push_back(other_secret->maker().Listen({"127.0.0.1"}, 0).at(0));
  for (const int rank : {2, 0}) address.endpoints.push_back(ranks.addresses.at(rank).endpoints[0]);
  ranks[1]->SetAddresses({{0, address}});
  ExpectToTalk(ranks);
}

TEST(Sockets, TurnAwayAWrongSecretSizeOrRank) {
  const Ranks ranks(2);
  ExpectToTalk(ranks);
  for (const auto& [stranger, why] : {std::pair(MakeRank(1, 2, "guess"), "another secret"),
                                      {MakeRank(1, 3), "does not have 3 ranks"},
                                      {MakeRank(1, 2), "has joined as rank 1 already"},
                                      {MakeRank(1, 2, "secret", "x"), "another job listens"}}) {
    stranger->SetAddresses(ranks.addresses);
    EXPECT_THAT([&] { SendText(*stranger, 0, "lie"); }, ThrowsMessage<PeerError>(HasSubstr(why)));
  }
  ExpectToTalk(ranks);
  EXPECT_THAT(ranks[0]->LostPeers(), IsEmpty());
}

TEST(Sockets, TurnAwayAnotherVersion) {
  const Credentials own = {DigestOf("job"), DigestOf("secret"), 0, 2};
  Greeting greeting = Greet(own);
  ++greeting.version;
  EXPECT_THAT(FaultIn(greeting, own, 0), HasSubstr("another version"));
  EXPECT_EQ(Judge(own, greeting, MakeClaim({own.job, own.key, 1, 2}, Greet(own))),
            Verdict::kWrongSecret);
}

TEST(Sockets, AreNotDisturbedByGarbageOrSilence) {
  const Ranks ranks(2);
  std::list<OwnedSocket> strangers;
  for (int i = 0; i < 300; ++i) {
    const int descriptor = strangers.emplace_back(DialPlainly(ranks.addresses.at(0))).descriptor();
    const std::string garbage(i % 3 * 40, static_cast<char>(i));
    send(descriptor, garbage.data(), garbage.size(), MSG_NOSIGNAL);
  }
  ExpectToTalk(ranks);
  EXPECT_THAT(ranks[0]->LostPeers(), IsEmpty());
}

TEST(Sockets, DeliverWhatWasSentBeforeADeathEvenIfAForkedChildLivesOn) {
  Ranks ranks(2);
  SendText(*ranks[1], 0, "last words");
  const pid_t child = fork();
  if (child == 0) pause();
  ranks[1] = nullptr;
  AwaitLoss(*ranks[0]);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  EXPECT_THAT(ranks[0]->LostPeers(), ElementsAre(1));
  EXPECT_EQ(ReceiveText(*ranks[0], 1), "last words");
  EXPECT_THROW(ReceiveText(*ranks[0], 1), PeerError);
}

TEST(Sockets, FreeTheMemoryOfACancelledSendAtOnce) {
  const Ranks ranks(2);
  ExpectToTalk(ranks);
  std::vector<std::byte> sent(32 << 20, std::byte{7});
  const std::vector<std::byte> expected = sent;
  const std::unique_ptr<Request> send = ranks[1]->NewRequest();
  send->Send({0, 9}, sent.data(), std::ssize(sent));
  ASSERT_FALSE(send->Done());
  ASSERT_TRUE(send->Cancel());
  std::ranges::fill(sent, std::byte{0});

  const std::unique_ptr<Request> receive = ranks[0]->NewRequest();
  receive->Receive({1, 9}, sent.data(), std::ssize(sent));
  while (!receive->Done()) ranks[1]->Progress();
  EXPECT_TRUE(sent == expected);
}

TEST(Sockets, RefuseAMessageThatIsLongerThanItsReceive) {
  const Ranks ranks(2);
  OwnedMessage sent(*ranks[1], 9);
  OwnedMessage received(*ranks[0], 8);
  std::fill_n(sent.data(), 9, std::byte{1});
  received.Receive({1, 9});
  sent.Send({0, 9}, 9);
  const auto await = [&] {
    while (!received.Done()) std::this_thread::yield();
  };
  EXPECT_THAT(await, ThrowsMessage<RuntimeError>(HasSubstr("sent 9 bytes where at most 8")));
}

}  // namespace
}  // namespace rankwise::internal::sockets
