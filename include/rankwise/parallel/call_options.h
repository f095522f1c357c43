#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "rankwise/api.h"
#include "rankwise/context/option_value.h"
#include "rankwise/runtime/stream.h"

namespace rankwise {

// An average of integers is their sum, divided toward zero. The bitwise operators take integers and
// bools in host memory, since NCCL has none.
enum class ReduceOp : uint8_t {
  kSum,
  kProduct,
  kMin,
  kMax,
  kAverage,
  kBitwiseAnd,
  kBitwiseOr,
  kBitwiseXor
};
RANKWISE_API std::string_view Name(ReduceOp op);

// The source line that reports show for a call. `file` must last as long as the process.
struct CallSite {
  static constexpr CallSite Here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return CallSite(file, line);
  }
  constexpr explicit CallSite(const char* file, int line) : file(file), line(line) {}

  const char* file;
  int line;
};

// A root or a peer, as a rank within the group. It has no default: leaving it out does not compile.
class GroupRank {
 public:
  constexpr GroupRank(Integer auto rank) : rank_(static_cast<int64_t>(rank)) {}
  constexpr int64_t value() const { return rank_; }

 private:
  int64_t rank_;
};

// `counts` makes a call uneven: it gives the elements of each rank's part, which lie one after
// another. Every member passes the same table.
using Counts = std::vector<int64_t>;

// How long this one call may wait, in place of its group's timeout. It may be kForever.
using CallTimeout = std::optional<Seconds>;

struct AllGatherOptions {
  Counts counts = {};
  Stream stream = {};
  CallTimeout timeout = std::nullopt;
};

struct AllReduceOptions {
  ReduceOp op = ReduceOp::kSum;
  Stream stream = {};
  CallTimeout timeout = std::nullopt;
};

// For the uneven form, give both tables: the elements that this rank exchanges with each rank.
struct AllToAllOptions {
  Counts recv_counts = {};
  Counts send_counts = {};
  Stream stream = {};
  CallTimeout timeout = std::nullopt;
};

struct BarrierOptions {
  CallTimeout timeout = std::nullopt;
};

struct BatchOptions {
  Stream stream = {};
  CallTimeout timeout = std::nullopt;
};

struct BroadcastOptions {
  GroupRank root;
  Stream stream = {};
  CallTimeout timeout = std::nullopt;
};

struct GatherOptions {
  Counts counts = {};
  GroupRank root;
  Stream stream = {};
  CallTimeout timeout = std::nullopt;
};
using ScatterOptions = GatherOptions;

struct PeerOptions {
  GroupRank peer;
  Stream stream = {};
  // A send and its receive must have the same. On the CPU, a group that overlaps its transfers
  // pairs them by it. Elsewhere they match in order.
  int64_t tag = 0;
  CallTimeout timeout = std::nullopt;
};

struct RecvFromAnyOptions {
  int64_t tag = 0;
  CallTimeout timeout = std::nullopt;
};

struct ReduceOptions {
  ReduceOp op = ReduceOp::kSum;
  GroupRank root;
  Stream stream = {};
  CallTimeout timeout = std::nullopt;
};

struct ReduceScatterOptions {
  Counts counts = {};
  ReduceOp op = ReduceOp::kSum;
  Stream stream = {};
  CallTimeout timeout = std::nullopt;
};

struct SendRecvOptions {
  GroupRank from;
  Stream stream = {};
  GroupRank to;
  CallTimeout timeout = std::nullopt;
};

}  // namespace rankwise
