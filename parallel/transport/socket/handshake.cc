#include "parallel/transport/socket/handshake.h"

#include <sodium.h>

#include <span>
#include <vector>

#include "context/log.h"

namespace rankwise::internal::sockets {
namespace {

constexpr std::array<char, 8> kProduct = {'r', 'a', 'n', 'k', 'w', 'i', 's', 'e'};
constexpr uint32_t kVersion = 1;  // Of the handshake and the frames.

void StartSodium() {
  if (sodium_init() < 0) Throw<RuntimeError>("libsodium cannot start");
}

void FillAtRandom(std::span<unsigned char> bytes) {
  StartSodium();
  randombytes_buf(bytes.data(), bytes.size());
}

// HMAC of the parts. A claim's and a verdict's differ in length, so neither passes for the other.
template <class... Parts>
Digest Proof(const Digest& key, const Parts&... parts) {
  static_assert((std::has_unique_object_representations_v<Parts> && ...));
  crypto_auth_hmacsha256_state state;
  crypto_auth_hmacsha256_init(&state, key.data(), key.size());
  (crypto_auth_hmacsha256_update(&state, reinterpret_cast<const unsigned char*>(&parts),
                                 sizeof(parts)),
   ...);
  Digest proof;
  crypto_auth_hmacsha256_final(&state, proof.data());
  return proof;
}

Digest ProofOf(const Claim& claim, const Greeting& greeting, const Digest& key) {
  return Proof(key, greeting, claim.rank, claim.size, claim.nonce);
}

bool Same(const Digest& a, const Digest& b) { return crypto_verify_32(a.data(), b.data()) == 0; }

}  // namespace

std::string RandomText(int bytes) {
  std::vector<unsigned char> random(bytes);
  FillAtRandom(random);
  return Hex(random);
}

Digest DigestOf(std::string_view text) {
  StartSodium();
  Digest digest;
  crypto_hash_sha256(digest.data(), reinterpret_cast<const unsigned char*>(text.data()),
                     text.size());
  return digest;
}

std::string Hex(std::span<const unsigned char> bytes) {
  std::string hex(2 * bytes.size(), '\0');
  sodium_bin2hex(hex.data(), hex.size() + 1, bytes.data(), bytes.size());
  return hex;
}

Greeting Greet(const Credentials& own) {
  Greeting greeting = {kProduct, kVersion, own.rank, own.job, {}};
  FillAtRandom(greeting.nonce);
  return greeting;
}

Verdict::Code Judge(const Credentials& own, const Greeting& greeting, const Claim& claim) {
  if (!Same(claim.proof, ProofOf(claim, greeting, own.key))) return Verdict::kWrongSecret;
  if (claim.size != own.size || claim.rank < 0 || claim.rank >= own.size)
    return Verdict::kWrongSize;
  return claim.rank == own.rank ? Verdict::kRankTaken : Verdict::kWelcome;
}

// A stranger gets no proof, against which it could try out guesses of the secret.
Verdict Answer(const Credentials& own, const Greeting& greeting, const Claim& claim,
               Verdict::Code code) {
  if (code == Verdict::kWrongSecret) return {code, {}};
  return {code, Proof(own.key, greeting, claim, uint32_t{code})};
}

std::string FaultIn(const Greeting& greeting, const Credentials& own, int peer) {
  if (greeting.product != kProduct) return "another program listens there";
  if (greeting.job != own.job) return "another job listens there";
  if (greeting.version != kVersion) return "another version of Rankwise listens there";
  return greeting.rank == peer ? "" : "another rank listens there";
}

Claim MakeClaim(const Credentials& own, const Greeting& greeting) {
  Claim claim = {own.rank, own.size, {}, {}};
  FillAtRandom(claim.nonce);
  claim.proof = ProofOf(claim, greeting, own.key);
  return claim;
}

Verdict::Code Believe(const Credentials& own, const Greeting& greeting, const Claim& claim,
                      const Verdict& verdict) {
  if (!Same(verdict.proof, Proof(own.key, greeting, claim, verdict.code)))
    return Verdict::kWrongSecret;
  return static_cast<Verdict::Code>(verdict.code);
}

}  // namespace rankwise::internal::sockets
