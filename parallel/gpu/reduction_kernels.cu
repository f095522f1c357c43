#include "parallel/call/reducers.h"
#include "parallel/gpu/reduction_kernels.h"
#include "runtime/cuda/launch.cuh"

namespace rankwise::internal {
namespace {

template <class T, int kLength>
struct alignas(16) Pack {
  T items[kLength];
};

// Each thread converts 16 bytes of elements, in whole packs where the buffers are aligned.
template <class Reducer, bool kLoads>
struct Convert {
  using From = std::conditional_t<kLoads, typename Reducer::Element, typename Reducer::Value>;
  using To = std::conditional_t<kLoads, typename Reducer::Value, typename Reducer::Element>;
  static constexpr int kLength = 16 / sizeof(typename Reducer::Element);

  RANKWISE_HOST_DEVICE To One(From item) const {
    if constexpr (kLoads) {
      return Reducer::Load(item);
    } else {
      return Reducer::Store(item, divisor);
    }
  }

  RANKWISE_HOST_DEVICE void operator()(int64_t thread) const {
    const int64_t first = thread * kLength;
    const bool aligned =
        (reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) % 16 == 0;
    if (!aligned || first + kLength > count) {
      for (int64_t i = first; i < first + kLength && i < count; ++i) to[i] = One(from[i]);
      return;
    }
    const auto in = *reinterpret_cast<const Pack<From, kLength>*>(from + first);
    Pack<To, kLength> out;
    for (int i = 0; i < kLength; ++i) out.items[i] = One(in.items[i]);
    *reinterpret_cast<Pack<To, kLength>*>(to + first) = out;
  }

  const From* from;
  To* to;
  int64_t count;
  int divisor;
};

template <bool kLoads>
struct Launcher {
  template <class Reducer>
  void operator()(Reducer /*reducer*/) const {
    if constexpr (requires { requires Reducer::kExceedsNccl; }) {
      using Body = Convert<Reducer, kLoads>;
      const Body body = {static_cast<const typename Body::From*>(from),
                         static_cast<typename Body::To*>(to), count, divisor};
      gpu::Launch(body, (count + Body::kLength - 1) / Body::kLength, stream);
    }
  }

  const void* from;
  void* to;
  int64_t count;
  int divisor;
  Stream stream;
};

}  // namespace

void LoadValuesOnGpu(const Reduction& reduction, const void* elements, void* values, int64_t count,
                     Stream stream) {
  VisitReducer(reduction.dtype, reduction.op,
               Launcher<true>{elements, values, count, reduction.divisor, stream});
}

void StoreValuesOnGpu(const Reduction& reduction, const void* values, void* elements, int64_t count,
                      Stream stream) {
  VisitReducer(reduction.dtype, reduction.op,
               Launcher<false>{values, elements, count, reduction.divisor, stream});
}

}  // namespace rankwise::internal
