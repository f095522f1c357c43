// For libFuzzer: any bytes as a handshake's messages, and as frames among receives and cancels.

#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>
#include <list>

#include "parallel/transport/socket/handshake.h"
#include "parallel/transport/socket/inbox.h"

namespace rankwise::internal::sockets {
namespace {

void Require(bool condition) {
  if (!condition) std::abort();
}

// Starts from a sound message, since random bytes would never get near one. Returns whether it
// has changed.
template <class Message>
bool Corrupt(Message& message, FuzzedDataProvider& input) {
  const Message sound = message;
  const std::span bytes = std::as_writable_bytes(std::span(&message, 1));
  for (int changes = input.ConsumeIntegralInRange(0, 8); changes > 0; --changes) {
    bytes[input.ConsumeIntegralInRange<size_t>(0, bytes.size() - 1)] ^=
        std::byte{input.ConsumeIntegral<uint8_t>()};
  }
  return std::memcmp(&sound, &message, sizeof(message)) != 0;
}

void FuzzHandshake(FuzzedDataProvider& input) {
  static const Digest kJob = DigestOf("job");
  static const Digest kKeys[] = {DigestOf("right"), DigestOf("wrong")};
  const bool knows_secret = input.ConsumeBool();
  const Credentials listener = {kJob, kKeys[0], 1, 4};
  const Credentials dialer = {kJob, kKeys[knows_secret ? 0 : 1], input.ConsumeIntegral<int>(),
                              input.ConsumeBool() ? 4 : input.ConsumeIntegral<int>()};

  const Greeting sent = Greet(listener);
  Greeting greeting = sent;
  bool changed = Corrupt(greeting, input);
  Require(changed || FaultIn(greeting, dialer, 1).empty());
  const Claim made = MakeClaim(dialer, greeting);
  Claim claim = made;
  changed |= Corrupt(claim, input);
  const Verdict::Code code = Judge(listener, sent, claim);
  const bool belongs = dialer.size == 4 && dialer.rank >= 0 && dialer.rank < 4 && dialer.rank != 1;
  Require((code == Verdict::kWelcome) == (knows_secret && belongs && !changed));
  Verdict verdict = Answer(listener, sent, claim, code);
  changed |= Corrupt(verdict, input);
  Require(Believe(dialer, greeting, made, verdict) == (changed ? Verdict::kWrongSecret : code));
}

void FuzzFrames(FuzzedDataProvider& input) {
  struct Receive {
    std::vector<std::byte> memory;
    std::shared_ptr<Incoming> message;
  };
  Inbox::Shared shared;
  Inbox inbox(shared);
  std::list<Receive> receives;
  const auto some_tag = [&] { return input.ConsumeIntegralInRange(0, 3); };
  const auto some_size = [&] { return input.ConsumeIntegralInRange<uint32_t>(0, 100); };
  for (bool sound = true; sound && input.remaining_bytes() > 0;) {
    switch (input.ConsumeIntegralInRange(0, 5)) {
      case 0: {
        Receive& receive = receives.emplace_back(Receive{std::vector<std::byte>(some_size()), {}});
        receive.message = inbox.Receive(some_tag(), receive.memory);
        break;
      }
      case 1:  // AddressSanitizer shows any later write to its memory.
        if (receives.empty()) break;
        inbox.Cancel(receives.front().message);
        receives.pop_front();
        break;
      case 2:
        inbox.DropStashed(*shared.discarded_tags.insert(some_tag()).first);
        break;
      case 3: {
        const std::span<std::byte> destination = inbox.Destination();
        if (destination.empty()) break;
        inbox.NotePlaced(input.ConsumeData(destination.data(),
                                           std::min<size_t>(destination.size(), some_size())));
        break;
      }
      case 4: {
        const FrameHeader header = {input.ConsumeIntegralInRange<uint32_t>(1, 3), some_tag(),
                                    some_size()};
        sound = inbox.Read(std::as_bytes(std::span(&header, 1)));
        break;
      }
      default:
        sound = inbox.Read(input.ConsumeBytes<std::byte>(some_size()));
    }
  }
}

}  // namespace
}  // namespace rankwise::internal::sockets

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  input.ConsumeBool() ? rankwise::internal::sockets::FuzzHandshake(input)
                      : rankwise::internal::sockets::FuzzFrames(input);
  return 0;
}
