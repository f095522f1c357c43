#include "tests/simulated_gpu/nccl_reduce.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

namespace simulated_gpu {
namespace {

// 16-bit floats are rounded after every step.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
T Combine(T a, T b, ncclRedOp_t op) {
  if constexpr (std::is_integral_v<T>) {
    if (op == ncclMin || op == ncclMax) return op == ncclMin ? std::min(a, b) : std::max(a, b);
    const auto x = static_cast<uint64_t>(+a);
    const auto y = static_cast<uint64_t>(+b);
    return static_cast<T>(op == ncclProd ? x * y : x + y);
  } else {
    const Wide<T> x = a;
    const Wide<T> y = b;
    // Like the GPU's instructions, these prefer a number to NaN.
    if (op == ncclMin || op == ncclMax) return op == ncclMin ? std::fmin(x, y) : std::fmax(x, y);
    return op == ncclProd ? x * y : x + y;
  }
}

// A floating average scales each input by a rounded 1/n. An integer one divides the wrapped sum.
template <class T>
void ReduceAs(std::span<const std::byte* const> inputs, size_t first, std::byte* output,
              size_t count, ncclRedOp_t op) {
  const size_t ranks = inputs.size();
  const auto share = static_cast<T>(static_cast<Wide<T>>(1.0 / ranks));
  for (size_t i = 0; i < count; ++i) {
    T total{};
    for (size_t step = 0, rank = first; step < ranks; ++step) {
      T value = reinterpret_cast<const T*>(inputs[rank])[i];
      if (op == ncclAvg && !std::is_integral_v<T>) value = Combine(value, share, ncclProd);
      total = step == 0 ? value : Combine(total, value, op);
      if (++rank == ranks) rank = 0;
    }
    if constexpr (std::is_integral_v<T>) {
      if (op == ncclAvg) total /= static_cast<T>(ranks);
    }
    reinterpret_cast<T*>(output)[i] = total;
  }
}

}  // namespace

size_t SizeOf(ncclDataType_t type) {
  constexpr size_t kSizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  return type <= ncclBfloat16 ? kSizes[type] : 1;
}

void Reduce(std::span<const std::byte* const> inputs, size_t first, std::byte* output, size_t count,
            ncclDataType_t type, ncclRedOp_t op) {
  constexpr decltype(&ReduceAs<float>) kByType[] = {
      ReduceAs<int8_t>,  ReduceAs<uint8_t>,      ReduceAs<int32_t>, ReduceAs<uint32_t>,
      ReduceAs<int64_t>, ReduceAs<uint64_t>,     ReduceAs<__half>,  ReduceAs<float>,
      ReduceAs<double>,  ReduceAs<__nv_bfloat16>};
  kByType[type](inputs, first, output, count, op);
}

}  // namespace simulated_gpu
