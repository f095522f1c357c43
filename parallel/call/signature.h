#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "rankwise/parallel/call.h"

// How calls are compared and described.
namespace rankwise::internal {

constexpr bool IsTransfer(CallKind kind) {
  return kind == CallKind::kSend || kind == CallKind::kRecv;
}
constexpr bool IsReduction(CallKind kind) {
  return kind == CallKind::kAllReduce || kind == CallKind::kReduce ||
         kind == CallKind::kReduceScatter;
}
constexpr bool HasRoot(CallKind kind) {
  return kind == CallKind::kBroadcast || kind == CallKind::kGather || kind == CallKind::kReduce ||
         kind == CallKind::kScatter;
}
std::string_view Name(CallKind kind);

constexpr bool IsUneven(const Signature& call) { return call.count == 0 && call.table_hash != 0; }

// The peer of a receive that any other member's send may meet.
inline constexpr int32_t kAnyPeer = -1;

// As a transfer's `batch`, it marks one by which two ranks set up their transfers on the GPU.
inline constexpr uint32_t kFirstContact = 0;

// Folds `value` into a hash.
constexpr uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
  return (hash ^ hash >> 32) + 1;
}

// Equal for calls that belong together, such as a Send and its Recv.
constexpr uint64_t Hash(const Signature& call) {
  const auto bits = [](auto field, int shift) { return static_cast<uint64_t>(field) << shift; };
  uint64_t fields = bits(call.dtype, 0) | bits(call.location, 4) | bits(call.replayed, 61) |
                    bits(call.registered, 62) | bits(call.captured, 63);
  if (!IsTransfer(call.kind)) {
    fields |=
        bits(call.op, 5) | bits(call.kind, 8) | bits(call.batch, 12) | bits(call.root + 1, 32);
  }
  return Mix(call.table_hash + fields * 0xa0761d6478bd642f + bits(call.tag, 0) * 0xe7037ed1a0b428db,
             call.count);
}

// A call's signature and source line, in a form that other processes can read.
struct CallRecord {
  CallRecord() = default;
  CallRecord(const Signature& call, CallSite site);

  // Becomes the record of another call. `known_file` remembers whose name it holds already.
  void Update(const Signature& call, CallSite site, const char*& known_file) {
    if (site.file != known_file) *this = CallRecord(call, site);
    known_file = site.file;
    signature = call;
    line = site.line;
  }

  Signature signature;
  int32_t line = 0;
  char file[44] = {};  // The end of the file's name.
};

// Such as "AllReduce(sum, float32[409600])".
std::string Describe(const Signature& call);
// Such as "train.cc:88".
std::string DescribeSite(const CallRecord& record);
// Both of the above.
std::string Describe(const CallRecord& record);
// Such as "rank 3" or "ranks 0-2, 5". It stays short for any number.
std::string DescribeRanks(std::span<const int> ranks);

}  // namespace rankwise::internal
