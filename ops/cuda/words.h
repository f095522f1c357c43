#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "ops/cuda/vector.h"
#include "rankwise/runtime/host_device.h"

// Rearranges bytes in registers. Every index is a constant once the loops are unrolled, because a
// GPU would otherwise keep the words in memory.
namespace rankwise::internal::gpu {

// At least kBytes bytes, the first being the lowest of the first word.
template <int kBytes>
struct Words {
  static constexpr int kCount = (kBytes + 3) / 4;
  uint32_t at[kCount];
};

// The compiler does not find the next two instructions by itself, so a GPU is given them by name.

// Byte i of the result is the byte of `high` and `low` that hexadecimal digit i of `picks` names.
RANKWISE_HOST_DEVICE inline uint32_t PickBytes(uint32_t low, uint32_t high, uint32_t picks) {
#ifdef __CUDA_ARCH__
  return __byte_perm(low, high, picks);
#else
  const uint64_t both = uint64_t{high} << 32 | low;
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (both >> 8 * (picks >> 4 * i & 7) & 0xff) << 8 * i;
  return picked;
#endif
}

// A word whose lowest `bits` are set. It has all of them set from 32 on.
RANKWISE_HOST_DEVICE inline uint32_t LowBits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __funnelshift_lc(~0U, 0, bits);
#else
  return bits >= 32 ? ~0U : (1U << bits) - 1;
#endif
}

// Fills `words` from aligned vectors, of which there are `count`. Words beyond them stay as they
// are.
template <int kBytes>
RANKWISE_HOST_DEVICE void LoadVectors(const uint8_t* from, int count, Words<kBytes>& words) {
  static_assert(kBytes % kVectorBytes == 0);
  for (int i = 0; i < kBytes / kVectorBytes; ++i) {
    if (i >= count) continue;
    const Vector<uint32_t> vector = reinterpret_cast<const Vector<uint32_t>*>(from)[i];
    for (int lane = 0; lane < 4; ++lane) words.at[4 * i + lane] = vector.lanes[lane];
  }
}

template <int kBytes>
RANKWISE_HOST_DEVICE Vector<uint32_t> VectorOf(const Words<kBytes>& words, int index) {
  const uint32_t* const at = words.at + 4 * index;
  return {{at[0], at[1], at[2], at[3]}};
}

// The kKept bytes that follow the first `skip`, which is at most kMostSkipped and below 16.
template <int kKept, int kMostSkipped, int kBytes>
RANKWISE_HOST_DEVICE Words<kKept> Skip(const Words<kBytes>& words, int skip) {
  constexpr int kCount = Words<kKept>::kCount;
  uint32_t moved[kCount + 4];
  for (int i = 0; i < kCount + 4; ++i) moved[i] = i < Words<kBytes>::kCount ? words.at[i] : 0;
  if constexpr (kMostSkipped >= 8) {
    for (int i = 0; i < kCount + 2; ++i) moved[i] = (skip & 8) != 0 ? moved[i + 2] : moved[i];
  }
  if constexpr (kMostSkipped >= 4) {
    for (int i = 0; i < kCount + 1; ++i) moved[i] = (skip & 4) != 0 ? moved[i + 1] : moved[i];
  }
  Words<kKept> kept;
  const uint32_t picks = 0x3210 + 0x1111 * (skip & 3);
  for (int i = 0; i < kCount; ++i) kept.at[i] = PickBytes(moved[i], moved[i + 1], picks);
  return kept;
}

// The first `bytes` bytes of `low`, and the rest of `high`.
template <int kBytes>
RANKWISE_HOST_DEVICE Words<kBytes> Splice(const Words<kBytes>& low, const Words<kBytes>& high,
                                          int bytes) {
  Words<kBytes> spliced;
  for (int i = 0; i < Words<kBytes>::kCount; ++i) {
    const uint32_t from_low = LowBits(std::max(8 * bytes - 32 * i, 0));
    spliced.at[i] = (low.at[i] & from_low) | (high.at[i] & ~from_low);
  }
  return spliced;
}

// Where Reversed() takes byte `to` from. The padding of the last word repeats the last byte.
constexpr int ReversedSource(int unit, int group, int bytes, int to) {
  to = std::min(to, bytes - 1);
  return to - to % group + (group - unit) - to % group / unit * unit + to % unit;
}

// The word made of the four bytes at these places. One instruction can pick from two words.
template <int k0, int k1, int k2, int k3, int kBytes>
RANKWISE_HOST_DEVICE uint32_t WordOf(const Words<kBytes>& words) {
  constexpr int kLow = std::min({k0, k1, k2, k3}) / 4;
  constexpr int kHigh = std::max({k0, k1, k2, k3}) / 4;
  constexpr auto kBetween = [](int byte) { return byte / 4 != kLow && byte < 4 * kHigh; };
  if constexpr (!kBetween(k0) && !kBetween(k1) && !kBetween(k2) && !kBetween(k3)) {
    constexpr auto kPick = [](int byte) { return byte % 4 + (byte / 4 == kLow ? 0 : 4); };
    constexpr int kPicks = kPick(k0) | kPick(k1) << 4 | kPick(k2) << 8 | kPick(k3) << 12;
    return kPicks == 0x3210 ? words.at[kLow] : PickBytes(words.at[kLow], words.at[kHigh], kPicks);
  } else {
    return PickBytes(WordOf<k0, k1, k0, k1>(words), WordOf<k2, k3, k2, k3>(words), 0x5410);
  }
}

template <int kUnit, int kGroup, int kBytes, int... kWord>
RANKWISE_HOST_DEVICE Words<kBytes> ReversedWords(const Words<kBytes>& words,
                                                 std::integer_sequence<int, kWord...>) {
  return {{WordOf<ReversedSource(kUnit, kGroup, kBytes, 4 * kWord),
                  ReversedSource(kUnit, kGroup, kBytes, 4 * kWord + 1),
                  ReversedSource(kUnit, kGroup, kBytes, 4 * kWord + 2),
                  ReversedSource(kUnit, kGroup, kBytes, 4 * kWord + 3)>(words)...}};
}

// Reverses the order of the units of kUnit bytes within each group of kGroup bytes.
template <int kUnit, int kGroup, int kBytes>
RANKWISE_HOST_DEVICE Words<kBytes> Reversed(const Words<kBytes>& words) {
  static_assert(kGroup % kUnit == 0 && kBytes % kGroup == 0);
  return ReversedWords<kUnit, kGroup>(words,
                                      std::make_integer_sequence<int, Words<kBytes>::kCount>());
}

}  // namespace rankwise::internal::gpu
