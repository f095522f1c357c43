#pragma once

#include <cstdint>
#include <utility>

#include "ops/cuda/vector.h"
#include "rankwise/runtime/float16.h"
#include "runtime/cuda/launch.cuh"

// Lets each thread of a kernel write one aligned vector, wherever the output starts and ends.
namespace rankwise::internal::gpu {

// {next(), next(), ...}, in that order.
template <class T, class Next, int... kLane>
RANKWISE_HOST_DEVICE Vector<T> MakeVector(Next next, std::integer_sequence<int, kLane...>) {
  return {{(static_cast<void>(kLane), static_cast<T>(next()))...}};
}

// `Formula` gives element i as formula(i). It may also offer formula.TryVectorAt(i, vector), a
// quicker way to the vector that starts there, which returns false where it does not apply.
template <class T, class Formula>
struct Generate {
  static constexpr int kLanes = Vector<T>::kLanes;

  Formula formula;
  T* output;
  int64_t count;
  int64_t first;  // The formula's index for output[0].
  int lead;       // The lanes of the first vector that lie before the output.

  RANKWISE_HOST_DEVICE void operator()(int64_t thread) const {
    const int64_t begin = thread * kLanes - lead;
    const int64_t end = begin + kLanes;
    Vector<uint32_t> vector;
    if (begin >= 0 && end <= count && TryVectorAt(first + begin, vector)) {
      // As one integer: nvcc would merge a struct's last store with the loop's, and split the rest.
      *reinterpret_cast<__uint128_t*>(output + begin) = BitCast<__uint128_t>(vector);
      return;
    }
#pragma unroll 1  // Few threads come here.
    for (int64_t i = begin < 0 ? 0 : begin; i < end && i < count; ++i) {
      output[i] = static_cast<T>(formula(first + i));
    }
  }

  RANKWISE_HOST_DEVICE bool TryVectorAt(int64_t index, Vector<uint32_t>& vector) const {
    if constexpr (requires { formula.TryVectorAt(index, vector); }) {
      return formula.TryVectorAt(index, vector);
    } else {
      vector = BitCast<Vector<uint32_t>>(MakeVector<T>([&] { return formula(index++); },
                                                       std::make_integer_sequence<int, kLanes>()));
      return true;
    }
  }
};

// output[i] = formula(first + i) for i in [0, count).
template <class T, class Formula>
void LaunchGenerate(const Formula& formula, int64_t first, T* output, int64_t count,
                    Stream stream) {
  if (count == 0) return;
  constexpr int kLanes = Vector<T>::kLanes;
  const int lead = static_cast<int>(reinterpret_cast<uintptr_t>(output) % kVectorBytes / sizeof(T));
  Launch(Generate<T, Formula>{formula, output, count, first, lead},
         (lead + count + kLanes - 1) / kLanes, stream);
}

}  // namespace rankwise::internal::gpu
