#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

// How the two ends of a new connection prove to each other that they know the job's secret, which
// never travels. The three messages have fixed sizes, and this file does no I/O.
//
//   the listener   Greeting   who it is, and a nonce
//   the dialer     Claim      who it is, a nonce, and a keyed hash of all so far
//   the listener   Verdict    whether the dialer may come in, and a keyed hash of all so far
namespace rankwise::internal::sockets {

using Digest = std::array<unsigned char, 32>;

// That many random bytes, in hex.
std::string RandomText(int bytes);
Digest DigestOf(std::string_view text);
std::string Hex(std::span<const unsigned char> bytes);

struct Credentials {
  Digest job;  // It is public, and tells a wrong address from a wrong secret.
  Digest key;
  int rank;
  int size;
};

struct Greeting {
  std::array<char, 8> product;
  uint32_t version;
  int32_t rank;
  Digest job;
  Digest nonce;
};

struct Claim {
  int32_t rank;
  int32_t size;
  Digest nonce;
  Digest proof;
};

struct Verdict {
  enum Code : uint32_t {  // NOLINT(performance-enum-size): It leaves no padding.
    kWelcome = 1,
    kWrongSecret,
    kWrongSize,
    kRankTaken,
    kCrossed,  // The listener is dialing too, and its connection is the one that will stay.
  };
  uint32_t code;
  Digest proof;
};

// The listener's steps. `Judge` gives kWelcome for a claim that is sound in itself.
Greeting Greet(const Credentials& own);
Verdict::Code Judge(const Credentials& own, const Greeting& greeting, const Claim& claim);
Verdict Answer(const Credentials& own, const Greeting& greeting, const Claim& claim,
               Verdict::Code code);

// The dialer's steps. The first says why the greeting is not from `peer`, or is empty if it is.
std::string FaultIn(const Greeting& greeting, const Credentials& own, int peer);
Claim MakeClaim(const Credentials& own, const Greeting& greeting);
// A verdict that the listener has not proved counts as kWrongSecret.
Verdict::Code Believe(const Credentials& own, const Greeting& greeting, const Claim& claim,
                      const Verdict& verdict);

}  // namespace rankwise::internal::sockets
