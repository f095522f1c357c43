#include "tests/parallel/reference.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <ostream>

#include "runtime/visit_dtype.h"

namespace reference {
namespace {

using rankwise::DType;
using rankwise::ReduceOp;
using rankwise::internal::VisitDType;

uint64_t Random(uint64_t seed, uint64_t a, uint64_t b) {
  uint64_t x = seed * 0x2545f4914f6cdd1d + a * 0x9e3779b97f4a7c15 + b * 0xc2b2ae3d27d4eb4f + 1;
  x = (x ^ x >> 31) * 0xbf58476d1ce4e5b9;
  return x ^ x >> 29;
}

template <class T>
double ToDouble(T value) {
  if constexpr (std::is_class_v<T>) {
    return float{value};
  } else {
    return static_cast<double>(value);
  }
}

template <class T>
T FromDouble(double value) {
  return static_cast<T>(static_cast<std::conditional_t<std::is_class_v<T>, float, T>>(value));
}

template <class T>
T Element(const Call& call, int rank, int64_t index) {
  const uint64_t random = Random(call.seed, rank, index);
  if constexpr (std::same_as<T, bool>) {
    return call.op == ReduceOp::kSum || call.op == ReduceOp::kMax ? random % 4 == 0
                                                                  : random % 4 != 0;
  } else if constexpr (std::integral<T>) {
    return static_cast<T>(random | (call.op == ReduceOp::kProduct ? 1 : 0));
  } else {
    constexpr double kRare[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0};
    constexpr double kFactors[] = {1, -1, 2, -2, 0.5};
    if (call.op == ReduceOp::kProduct) return FromDouble<T>(kFactors[random % 5]);
    const bool extreme = call.op == ReduceOp::kMin || call.op == ReduceOp::kMax;
    if (random % 97 < (extreme ? 6 : 4)) return FromDouble<T>(kRare[random % 97]);
    return FromDouble<T>(static_cast<double>(random % 31) - 15);
  }
}

template <class T>
T Reduced(const Call& call, int64_t index) {
  if constexpr (std::integral<T>) {
    T result = Element<T>(call, 0, index);
    for (int rank = 1; rank < call.ranks; ++rank) {
      const T next = Element<T>(call, rank, index);
      const auto a = static_cast<uint64_t>(result);  // NOLINT(bugprone-signed-char-misuse)
      const auto b = static_cast<uint64_t>(next);    // NOLINT(bugprone-signed-char-misuse)
      const uint64_t wrapped = call.op == ReduceOp::kProduct      ? a * b
                               : call.op == ReduceOp::kBitwiseAnd ? a & b
                               : call.op == ReduceOp::kBitwiseOr  ? a | b
                               : call.op == ReduceOp::kBitwiseXor ? a ^ b
                                                                  : a + b;
      result = call.op == ReduceOp::kMin   ? std::min(result, next)
               : call.op == ReduceOp::kMax ? std::max(result, next)
                                           : static_cast<T>(wrapped);
    }
    using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
    return call.op == ReduceOp::kAverage ? static_cast<T>(Wide{result} / Wide(call.ranks)) : result;
  } else {
    double result = ToDouble(Element<T>(call, 0, index));
    for (int rank = 1; rank < call.ranks; ++rank) {
      const double next = ToDouble(Element<T>(call, rank, index));
      const bool below = next < result || (next == result && std::signbit(next));
      if (call.op == ReduceOp::kSum || call.op == ReduceOp::kAverage) {
        result += next;
      } else if (call.op == ReduceOp::kProduct) {
        result *= next;
      } else if (std::isnan(result) || std::isnan(next)) {
        result = NAN;
      } else if (below == (call.op == ReduceOp::kMin)) {
        result = next;
      }
    }
    return FromDouble<T>(call.op == ReduceOp::kAverage ? result / call.ranks : result);
  }
}

// Appends elements [begin, begin + count) of a rank's input or, for rank -1, of the reduction.
void Append(const Call& call, int rank, int64_t begin, int64_t count, Bytes& bytes) {
  VisitDType(call.dtype, [&]<class T>(T /*type*/) {
    size_t at = bytes.size();
    bytes.resize(at + count * sizeof(T));
    for (int64_t index = begin; index < begin + count; ++index, at += sizeof(T)) {
      const T value = rank < 0 ? Reduced<T>(call, index) : Element<T>(call, rank, index);
      std::memcpy(&bytes[at], &value, sizeof(T));
    }
  });
}

int64_t SumBefore(const rankwise::Counts& counts, int end) {
  return std::accumulate(counts.begin(), counts.begin() + end, int64_t{0});
}

}  // namespace

int64_t Call::Split(int from, int to) const {
  const uint64_t random = Random(seed + 1, from, to);
  if (!uneven) return count;
  return random % 4 == 0 ? 0 : static_cast<int64_t>((random >> 8) % (count + 1));
}

rankwise::Counts Call::Parts() const {
  rankwise::Counts parts(ranks);
  for (int rank = 0; rank < ranks; ++rank) parts[rank] = Split(rank, 0);
  return parts;
}

Bytes Call::Input(int rank) const {
  int64_t length = count;
  if (kind == Kind::kAllGather || kind == Kind::kGather) length = Parts()[rank];
  if (kind == Kind::kReduceScatter || kind == Kind::kScatter) length = SumBefore(Parts(), ranks);
  if (kind == Kind::kAllToAll) {
    length = 0;
    for (int to = 0; to < ranks; ++to) length += Split(rank, to);
  }
  Bytes bytes;
  Append(*this, rank, 0, length, bytes);
  return bytes;
}

Bytes Call::Output(int rank) const {
  const rankwise::Counts parts = Parts();
  Bytes bytes;
  if (rank != root && (kind == Kind::kReduce || kind == Kind::kGather)) return bytes;
  if (kind == Kind::kAllReduce || kind == Kind::kReduce) Append(*this, -1, 0, count, bytes);
  if (kind == Kind::kBroadcast) Append(*this, root, 0, count, bytes);
  if (kind == Kind::kReduceScatter || kind == Kind::kScatter) {
    Append(*this, reduces() ? -1 : root, SumBefore(parts, rank), parts[rank], bytes);
  }
  for (int from = 0; from < ranks; ++from) {
    if (kind == Kind::kAllGather || kind == Kind::kGather)
      Append(*this, from, 0, parts[from], bytes);
    if (kind != Kind::kAllToAll) continue;
    int64_t begin = 0;
    for (int to = 0; to < rank; ++to) begin += Split(from, to);
    Append(*this, from, begin, Split(from, rank), bytes);
  }
  return bytes;
}

std::ostream& operator<<(std::ostream& out, const Call& call) {
  constexpr const char* kNames[] = {"AllReduce", "Reduce", "ReduceScatter", "Broadcast",
                                    "AllGather", "Gather", "Scatter",       "AllToAll"};
  return out << kNames[static_cast<int>(call.kind)] << ' ' << Name(call.op) << ' ' << call.dtype
             << " count " << call.count << (call.uneven ? " uneven" : "") << " root " << call.root
             << " of " << call.ranks << " seed " << call.seed;
}

int64_t FirstDifference(const Bytes& a, const Bytes& b, DType dtype, bool reduced) {
  if (a == b) return -1;
  return VisitDType(dtype, [&]<class T>(T /*type*/) -> int64_t {
    const auto is_nan = [](const uint8_t* bytes) {
      T value;
      std::memcpy(static_cast<void*>(&value), bytes, sizeof(T));
      return IsFloating(rankwise::kDTypeOf<T>) && std::isnan(ToDouble(value));
    };
    for (size_t at = 0; at < std::max(a.size(), b.size()); at += sizeof(T)) {
      const bool same =
          at < std::min(a.size(), b.size()) && (std::memcmp(&a[at], &b[at], sizeof(T)) == 0 ||
                                                (reduced && is_nan(&a[at]) && is_nan(&b[at])));
      if (!same) return at / sizeof(T);
    }
    return -1;
  });
}

}  // namespace reference
