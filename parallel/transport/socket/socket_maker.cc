#include "parallel/transport/socket/socket_maker.h"

#include <fmt/format.h>

#include <utility>  // Asio's headers need it first.
// clang-format off
#include <asio.hpp>
// clang-format on
#include <future>
#include <list>
#include <map>
#include <ranges>
#include <set>

#include "context/log.h"
#include "runtime/start_thread.h"

namespace rankwise::internal::sockets {
namespace {

using Protocol = asio::generic::stream_protocol;
using Acceptor = asio::basic_socket_acceptor<Protocol>;
using Socket = Protocol::socket;
using Task = asio::awaitable<void>;
using std::chrono::milliseconds;

// The next of a peer's addresses is tried after this long, while the earlier tries go on.
constexpr milliseconds kStagger(50);
constexpr milliseconds kLongestPause(250);
// After a place has answered "wrong secret", the others are tried for this long.
constexpr milliseconds kOtherPlacesGet(5000);
// Beyond this many unfinished handshakes the oldest is dropped. A rank would just dial again.
constexpr size_t kMaxCallers = 128;

Protocol::endpoint LocalEndpoint(const std::string& name) {
  return asio::local::stream_protocol::endpoint('\0' + name);
}

// Whether the fault lies with the network or with this process, and so says nothing of the peer.
bool IsOutage(const asio::error_code& error) {
  const std::set<int> passing = {EADDRNOTAVAIL, EHOSTDOWN, EHOSTUNREACH, EMFILE, ENETDOWN,
                                 ENETUNREACH,   ENFILE,    ENOBUFS,      ENOMEM, ETIMEDOUT};
  return error.category() == asio::system_category() && passing.contains(error.value());
}

// Any user may bind or dial an abstract name, and a job on one host may have no secret.
bool IsOtherUsers(Socket& socket, const Protocol& protocol) {
  if (protocol.family() != AF_UNIX) return false;
  ucred peer{};
  socklen_t length = sizeof(peer);
  return getsockopt(socket.native_handle(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 ||
         peer.uid != geteuid();
}

std::string Explain(Verdict::Code code, const Credentials& own) {
  if (code == Verdict::kWrongSize) return fmt::format("its job does not have {} ranks", own.size);
  if (code == Verdict::kRankTaken)
    return fmt::format("another process has joined as rank {} already", own.rank);
  return "it has another secret. Set RANKWISE_SECRET to the same text on all hosts";
}

}  // namespace

// A socket during its handshake. Closing it ends the task that waits on it.
struct Handshake {
  explicit Handshake(Socket opened)
      : socket(std::move(opened)), not_inherited(std::in_place, socket.native_handle()) {}

  void Close() {
    not_inherited.reset();
    asio::error_code ignored;
    socket.close(ignored);
  }

  template <class Message>
  auto Read(Message& message) {
    return asio::async_read(socket, asio::buffer(&message, sizeof(message)), asio::use_awaitable);
  }

  // A new socket's buffer has room, so this does not block. The next read shows a failure.
  template <class Message>
  void Write(const Message& message) {
    asio::error_code ignored;
    asio::write(socket, asio::buffer(&message, sizeof(message)), ignored);
  }

  Socket socket;
  std::optional<NotInherited> not_inherited;
};

struct Listener {
  Listener(asio::io_context& context, const Protocol& protocol)
      : protocol(protocol),
        acceptor(context, protocol),
        not_inherited(std::in_place, acceptor.native_handle()) {}

  Protocol protocol;
  Acceptor acceptor;
  std::optional<NotInherited> not_inherited;
};

// The tries, side by side, to reach one peer.
struct Dialing {
  int peer;
  Address address;
  int tasks = 0;
  bool ended = false;
  bool claiming = false;  // One try at a time, or the peer could accept one that is then dropped.
  std::vector<std::weak_ptr<Handshake>> handshakes = {};
  std::map<std::string, std::string> faults = {};  // By place.
  std::optional<std::chrono::steady_clock::time_point> first_turned_away = {};
};

// All of its state belongs to its thread.
class SocketMaker::Loop {
 public:
  Loop(const Credentials& own, Callbacks callbacks)
      : own_(own), callbacks_(std::move(callbacks)), thread_(StartThread("rankwise-dial", [this] {
          const auto work = asio::make_work_guard(context_);
          context_.run();
        })) {}

  ~Loop() {
    context_.stop();
    thread_.join();
  }

  // Runs `action` on the thread, and waits for it.
  template <class Action>
  auto Call(Action action) {
    return asio::post(context_, std::packaged_task<decltype(action())()>(std::move(action))).get();
  }

  bool ListenLocally(const std::string& name) {
    try {
      Serve(Bind(LocalEndpoint(name)));
      return true;
    } catch (const asio::system_error& error) {
      if (error.code() == asio::error::address_in_use) return false;
      Throw<RuntimeError>("cannot open a local socket: {}", error.code().message());
    }
  }

  std::vector<Endpoint> Listen(const std::vector<std::string>& addresses, uint16_t port) {
    std::vector<std::shared_ptr<Listener>> bound;
    std::vector<Endpoint> endpoints;
    for (const std::string& address : addresses) {
      try {
        asio::ip::tcp::endpoint endpoint(asio::ip::make_address(address), port);
        bound.push_back(Bind(endpoint));
        const Protocol::endpoint chosen = bound.back()->acceptor.local_endpoint();
        std::memcpy(endpoint.data(), chosen.data(), chosen.size());
        endpoints.push_back({address, endpoint.port()});
      } catch (const asio::system_error& error) {
        if (error.code() == asio::error::address_in_use) return {};
      }
    }
    for (const std::shared_ptr<Listener>& listener : bound) Serve(listener);
    return endpoints;
  }

  void StopListening() {
    for (const std::shared_ptr<Listener>& listener : std::exchange(listeners_, {})) {
      listener->not_inherited.reset();
      listener->acceptor.close();
    }
  }

  void Dial(int peer, Address address) {
    asio::post(context_, [this, peer, address = std::move(address)] {
      if (connected_.contains(peer) || dialing_.contains(peer)) return;
      const auto dialing = dialing_[peer] = std::make_shared<Dialing>(Dialing{peer, address});
      StartTask(dialing, FindPlaces(dialing));
    });
  }

 private:
  std::shared_ptr<Listener> Bind(const Protocol::endpoint& endpoint) {
    const auto listener = std::make_shared<Listener>(context_, endpoint.protocol());
    listener->acceptor.set_option(Acceptor::reuse_address(true));
    listener->acceptor.bind(endpoint);
    listener->acceptor.listen();
    return listener;
  }

  void Serve(const std::shared_ptr<Listener>& listener) {
    listeners_.push_back(listener);
    asio::co_spawn(context_, Accept(listener), asio::detached);
  }

  Task Pause(milliseconds duration) {
    asio::steady_timer timer(context_, duration);
    co_await timer.async_wait(asio::use_awaitable);
  }

  Task Accept(std::shared_ptr<Listener> listener) {
    while (listener->acceptor.is_open()) {
      asio::error_code error;
      Socket socket(context_);
      co_await listener->acceptor.async_accept(socket,
                                               asio::redirect_error(asio::use_awaitable, error));
      if (error) co_await Pause(kStagger);  // The process may be out of descriptors.
      if (error || IsOtherUsers(socket, listener->protocol)) continue;
      const auto handshake = std::make_shared<Handshake>(std::move(socket));
      std::erase_if(callers_, std::mem_fn(&std::weak_ptr<Handshake>::expired));
      if (callers_.size() >= kMaxCallers + own_.size) {
        callers_.front().lock()->Close();
        callers_.pop_front();
      }
      callers_.push_back(handshake);
      asio::co_spawn(context_, Admit(handshake), asio::detached);
    }
  }

  // An error of the socket ends this task, and nothing else.
  Task Admit(std::shared_ptr<Handshake> handshake) {
    const Greeting greeting = Greet(own_);
    handshake->Write(greeting);
    Claim claim{};
    co_await handshake->Read(claim);
    if (!handshake->socket.is_open()) co_return;
    Verdict::Code code = Judge(own_, greeting, claim);
    if (code == Verdict::kWelcome && connected_.contains(claim.rank)) code = Verdict::kRankTaken;
    // Where both have dialed, the lower rank's connection stays.
    if (code == Verdict::kWelcome && dialing_.contains(claim.rank) && own_.rank < claim.rank)
      code = Verdict::kCrossed;
    handshake->Write(Answer(own_, greeting, claim, code));
    if (code == Verdict::kWelcome) HandOver(claim.rank, *handshake);
  }

  void HandOver(int peer, Handshake& handshake) {
    asio::error_code ignored;  // A local socket has no such option.
    handshake.socket.set_option(asio::ip::tcp::no_delay(true), ignored);
    auto socket = std::make_unique<OwnedSocket>(handshake.socket.release());
    handshake.Close();
    connected_.insert(peer);
    EndDialing(peer);
    callbacks_.connected(peer, std::move(socket));
  }

  void EndDialing(int peer) {
    const auto entry = dialing_.extract(peer);
    if (!entry) return;
    entry.mapped()->ended = true;
    for (const std::weak_ptr<Handshake>& weak : entry.mapped()->handshakes) {
      if (const std::shared_ptr<Handshake> handshake = weak.lock()) handshake->Close();
    }
  }

  void Report(const Dialing& dialing, bool gives_up) {
    if (dialing.ended) return;
    std::string why = dialing.faults.empty() ? "\n  it has no address that this host can use" : "";
    for (const auto& [place, fault] : dialing.faults)
      why += fmt::format("\n  {}: {}", place, fault);
    if (gives_up) EndDialing(dialing.peer);
    callbacks_.failed(dialing.peer, std::move(why), gives_up);
  }

  // The dialing has failed when its last task ends.
  void StartTask(const std::shared_ptr<Dialing>& dialing, Task task) {
    ++dialing->tasks;
    asio::co_spawn(context_, std::move(task), [this, dialing](const std::exception_ptr&) {
      if (--dialing->tasks == 0) Report(*dialing, /*gives_up=*/true);
    });
  }

  // Starts a try for each place. A late peer's name may come to exist, or to mean another host.
  Task FindPlaces(std::shared_ptr<Dialing> dialing) {
    const Address& address = dialing->address;
    std::set<std::string> places;
    const auto add = [&](const std::string& place, const Protocol::endpoint& endpoint) {
      const milliseconds delay = kStagger * static_cast<int>(places.size());
      if (places.insert(place).second) StartTask(dialing, Try(dialing, place, endpoint, delay));
    };
    if (!address.local.empty()) add("on this host", LocalEndpoint(address.local));
    asio::ip::tcp::resolver resolver(context_);
    while (!dialing->ended) {
      for (const auto& [host, port] : address.endpoints) {
        asio::error_code error;
        dialing->faults.erase(host);
        for (const auto& found : resolver.resolve(host, std::to_string(port), {}, error)) {
          add(fmt::format("{} port {}", found.endpoint().address().to_string(), port),
              found.endpoint());
        }
        if (error) dialing->faults[host] = error.message();
      }
      if (!address.may_be_late) break;
      co_await Pause(milliseconds(1000));
    }
  }

  Task Try(std::shared_ptr<Dialing> dialing, std::string place, Protocol::endpoint endpoint,
           milliseconds delay) {
    if (delay.count() > 0) co_await Pause(delay);
    for (milliseconds pause(2); !dialing->ended; pause = std::min(2 * pause, kLongestPause)) {
      std::string fault;
      bool is_outage = false;
      try {
        fault = co_await Shake(*dialing, place, endpoint);
      } catch (const asio::system_error& error) {
        fault = error.code().message();
        is_outage = IsOutage(error.code());
      }
      if (!fault.empty()) {
        dialing->faults[place] = fault;
        Report(*dialing, /*gives_up=*/false);
        if (!dialing->address.may_be_late && !(is_outage && dialing->address.outlasts_outages))
          break;
      }
      co_await Pause(pause);
    }
  }

  // Gives what is wrong with the place, or nothing if the peer is there. There is no deadline: the
  // peer's process may be suspended, and silence proves no death.
  asio::awaitable<std::string> Shake(Dialing& dialing, const std::string& place,
                                     const Protocol::endpoint& endpoint) {
    const auto handshake = std::make_shared<Handshake>(Socket(context_, endpoint.protocol()));
    std::erase_if(dialing.handshakes, std::mem_fn(&std::weak_ptr<Handshake>::expired));
    dialing.handshakes.push_back(handshake);
    if (dialing.faults.emplace(place, "no answer").second) Report(dialing, /*gives_up=*/false);
    co_await handshake->socket.async_connect(endpoint, asio::use_awaitable);
    if (IsOtherUsers(handshake->socket, endpoint.protocol()))
      co_return "another user listens there";
    Greeting greeting{};
    co_await handshake->Read(greeting);
    if (std::string fault = FaultIn(greeting, own_, dialing.peer); !fault.empty()) co_return fault;
    if (std::exchange(dialing.claiming, true)) co_return "";

    const Claim claim = MakeClaim(own_, greeting);
    handshake->Write(claim);
    Verdict verdict{};
    bool answered = true;
    try {
      co_await handshake->Read(verdict);
    } catch (const asio::system_error&) {  // The next try shows whether the peer is still there.
      answered = false;
    }
    dialing.claiming = false;
    if (!answered || dialing.ended) co_return "";
    const Verdict::Code code = Believe(own_, greeting, claim, verdict);
    if (code == Verdict::kWelcome) {
      HandOver(dialing.peer, *handshake);
    } else if (code == Verdict::kWrongSecret && !HasWaitedForOtherPlaces(dialing)) {
      co_return Explain(code, own_);
    } else if (code != Verdict::kCrossed) {
      dialing.faults = {{place, Explain(code, own_)}};
      Report(dialing, /*gives_up=*/true);
    }
    co_return "";
  }

  // That verdict has no proof, and may be another job's that has the same port. So the peer gets
  // some time to turn up at another place.
  static bool HasWaitedForOtherPlaces(Dialing& dialing) {
    const auto now = std::chrono::steady_clock::now();
    if (!dialing.first_turned_away) dialing.first_turned_away = now;
    return now - *dialing.first_turned_away > kOtherPlacesGet;
  }

  const Credentials own_;
  const Callbacks callbacks_;
  asio::io_context context_{1};  // Its end destroys the tasks that are under way.
  std::vector<std::shared_ptr<Listener>> listeners_;
  std::list<std::weak_ptr<Handshake>> callers_;  // Oldest first.
  std::map<int, std::shared_ptr<Dialing>> dialing_;
  std::set<int> connected_;
  std::thread thread_;
};

SocketMaker::SocketMaker(const Credentials& credentials, Callbacks callbacks) {
  try {
    loop_ = std::make_unique<Loop>(credentials, std::move(callbacks));
  } catch (const asio::system_error& error) {
    Throw<RuntimeError>("cannot prepare for sockets: {}", error.what());
  }
}

SocketMaker::~SocketMaker() = default;

bool SocketMaker::ListenLocally(const std::string& name) {
  return loop_->Call([&] { return loop_->ListenLocally(name); });
}

std::vector<Endpoint> SocketMaker::Listen(const std::vector<std::string>& addresses,
                                          uint16_t port) {
  return loop_->Call([&] { return loop_->Listen(addresses, port); });
}

void SocketMaker::StopListening() {
  loop_->Call([&] { loop_->StopListening(); });
}

void SocketMaker::Dial(int peer, Address address) { loop_->Dial(peer, std::move(address)); }

}  // namespace rankwise::internal::sockets
