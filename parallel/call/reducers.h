#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "rankwise/parallel/call_options.h"
#include "runtime/visit_dtype.h"

// The arithmetic of reductions, for the CPU and the GPU. A reducer loads each Element as a Value,
// combines the values in rank order, and stores the result. On the GPU, NCCL does the combining.
namespace rankwise::internal {

template <class T>
concept HalfFloat = std::same_as<T, Float16> || std::same_as<T, BFloat16>;

// Sum, product and average. Integers must be unsigned, so that they wrap.
template <class T, ReduceOp kOp>
struct ArithmeticReducer {
  using Element = T;
  using Value = std::conditional_t<HalfFloat<T>, float, T>;
  static constexpr ReduceOp kOperator = kOp;

  RANKWISE_HOST_DEVICE static Value Load(T element) { return static_cast<Value>(element); }
  static Value Combine(Value a, Value b) { return kOp == ReduceOp::kProduct ? a * b : a + b; }
  RANKWISE_HOST_DEVICE static T Store(Value value, int divisor) {
    if (kOp == ReduceOp::kAverage) value /= static_cast<Value>(divisor);
    // Which of two NaNs survives depends on the instructions, and so could differ between ranks.
    if constexpr (std::floating_point<Value>) {
      value = value == value ? value : std::numeric_limits<Value>::quiet_NaN();  // NOLINT
    }
    return static_cast<T>(value);
  }
};

// The sum wraps, and is then divided toward zero, as NCCL's is.
template <class T>
struct IntegerAverageReducer {
  using Element = T;
  using Value = std::make_unsigned_t<T>;
  static constexpr ReduceOp kOperator = ReduceOp::kAverage;

  RANKWISE_HOST_DEVICE static Value Load(T element) { return static_cast<Value>(element); }
  static Value Combine(Value a, Value b) { return a + b; }
  RANKWISE_HOST_DEVICE static T Store(Value sum, int divisor) {
    return static_cast<T>(static_cast<T>(sum) / static_cast<decltype(T{} + 0)>(divisor));
  }
};

// Each bit is on its own, so this serves integers of all widths, and bools.
template <ReduceOp kOp>
struct BitwiseReducer {
  using Element = uint8_t;
  using Value = uint8_t;

  static Value Load(Element element) { return element; }
  static Value Combine(Value a, Value b) {
    return kOp == ReduceOp::kBitwiseAnd ? a & b : kOp == ReduceOp::kBitwiseOr ? a | b : a ^ b;
  }
  static Element Store(Value value, int /*divisor*/) { return value; }
};

template <class T, ReduceOp kOp>
struct IntegerExtremeReducer {
  using Element = T;
  using Value = T;

  static T Load(T element) { return element; }
  static T Combine(T a, T b) { return (kOp == ReduceOp::kMax ? a < b : b < a) ? b : a; }
  static T Store(T value, int /*divisor*/) { return value; }
};

// Any (as kMax) or all (as kMin).
template <ReduceOp kOp>
struct BoolReducer : IntegerExtremeReducer<uint8_t, kOp> {
  static uint8_t Store(uint8_t value, int /*divisor*/) { return value != 0; }
};

// Min and max of floats, as integers in the same order. NaN becomes the integer that always wins,
// and -0 lies below +0.
template <class T, ReduceOp kOp>
struct FloatExtremeReducer {
  using Element = T;
  using Value = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;
  using Bits = std::conditional_t<sizeof(T) == 2, int16_t, Value>;

  static constexpr Value kMagnitude = std::numeric_limits<Bits>::max();
  static constexpr int kFractionBits = std::same_as<T, Float16>    ? 10
                                       : std::same_as<T, BFloat16> ? 7
                                       : sizeof(T) == 4            ? 23
                                                                   : 52;
  static constexpr Value kInfinity = kMagnitude >> kFractionBits << kFractionBits;

  // Its own inverse.
  RANKWISE_HOST_DEVICE static Value Reorder(Value bits) {
    return bits < 0 ? bits ^ kMagnitude : bits;
  }
  RANKWISE_HOST_DEVICE static Value Load(T element) {
    const Value bits = BitCast<Bits>(element);
    const Value winner = kOp == ReduceOp::kMax ? kMagnitude : ~kMagnitude;
    return (bits & kMagnitude) > kInfinity ? winner : Reorder(bits);
  }
  static Value Combine(Value a, Value b) {
    return IntegerExtremeReducer<Value, kOp>::Combine(a, b);
  }
  RANKWISE_HOST_DEVICE static T Store(Value value, int /*divisor*/) {
    return BitCast<T>(static_cast<Bits>(Reorder(value)));
  }
};

// Calls `visit(Reducer{})` for a pair of dtype and operator that PrepareCalls() has accepted.
template <class Visitor>
void VisitReducer(DType dtype, ReduceOp op, Visitor&& visit) {
  using enum ReduceOp;
  if (op == kBitwiseAnd) return visit(BitwiseReducer<kBitwiseAnd>{});
  if (op == kBitwiseOr) return visit(BitwiseReducer<kBitwiseOr>{});
  if (op == kBitwiseXor) return visit(BitwiseReducer<kBitwiseXor>{});
  VisitDType(dtype, [&]<class T>(T /*element*/) {
    if constexpr (std::same_as<T, bool>) {
      op == kSum || op == kMax ? visit(BoolReducer<kMax>{}) : visit(BoolReducer<kMin>{});
    } else if constexpr (!std::integral<T>) {
      if (op == kSum) visit(ArithmeticReducer<T, kSum>{});
      if (op == kProduct) visit(ArithmeticReducer<T, kProduct>{});
      if (op == kAverage) visit(ArithmeticReducer<T, kAverage>{});
      if (op == kMin) visit(FloatExtremeReducer<T, kMin>{});
      if (op == kMax) visit(FloatExtremeReducer<T, kMax>{});
    } else if constexpr (sizeof(T) != 2) {
      if (op == kSum) visit(ArithmeticReducer<std::make_unsigned_t<T>, kSum>{});
      if (op == kProduct) visit(ArithmeticReducer<std::make_unsigned_t<T>, kProduct>{});
      if (op == kAverage) visit(IntegerAverageReducer<T>{});
      if (op == kMin) visit(IntegerExtremeReducer<T, kMin>{});
      if (op == kMax) visit(IntegerExtremeReducer<T, kMax>{});
    }
  });
}

}  // namespace rankwise::internal
