#include "parallel/cpu/reduce.h"

#include <algorithm>

#include "parallel/call/reducers.h"
#include "runtime/cpu/copy.h"

// Highway compiles the loops below once per instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "parallel/cpu/reduce.cc"
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL)  // NOLINT
#include <hwy/foreach_target.h>
// Only after foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rankwise::internal::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// An ArithmeticReducer's Combine(), and its Store() up to the rounding, on vectors of floats.
template <class Reducer, class Vector>
Vector Combined(Vector a, Vector b) {
  return Reducer::kOperator == ReduceOp::kProduct ? hn::Mul(a, b) : hn::Add(a, b);
}

template <class Reducer, class Vector>
Vector Finished(Vector value, int divisor) {
  const hn::DFromV<Vector> floats;
  if (Reducer::kOperator == ReduceOp::kAverage) {
    value = hn::Div(value, hn::Set(floats, static_cast<float>(divisor)));
  }
  return hn::IfThenElse(hn::Eq(value, value), value,
                        hn::Set(floats, std::numeric_limits<float>::quiet_NaN()));
}

// Does whole vectors of a float16 sum, product or average with the processor's own conversions,
// and returns how many elements that was.
template <class Reducer>
int64_t ReduceVectors([[maybe_unused]] std::span<const std::byte* const> sources,
                      [[maybe_unused]] Float16* out, [[maybe_unused]] int64_t first,
                      [[maybe_unused]] int64_t count, [[maybe_unused]] int divisor) {
  int64_t done = 0;
#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)
  const hn::ScalableTag<float> floats;
  const hn::Rebind<hwy::float16_t, decltype(floats)> halves;
  const auto lanes = static_cast<int64_t>(hn::Lanes(floats));
  const auto at = [&](size_t source) {
    return reinterpret_cast<const hwy::float16_t*>(sources[source]) + first;
  };
  const hwy::float16_t* const a = at(0);
  const hwy::float16_t* const b = at(1);
  for (; done + lanes <= count; done += lanes) {
    auto value = hn::PromoteTo(floats, hn::LoadU(halves, a + done));
    for (size_t source = 1; source < sources.size(); ++source) {
      const auto next =
          hn::PromoteTo(floats, hn::LoadU(halves, (source == 1 ? b : at(source)) + done));
      value = Combined<Reducer>(value, next);
    }
    hn::StoreU(hn::DemoteTo(halves, Finished<Reducer>(value, divisor)), halves,
               reinterpret_cast<hwy::float16_t*>(out) + done);
  }
#endif
  return done;
}

// The same for bfloat16. Each word's two halves are worked on in place, which needs no shuffles.
template <class Reducer>
int64_t ReduceVectors(std::span<const std::byte* const> sources, BFloat16* out, int64_t first,
                      int64_t count, int divisor) {
  const hn::ScalableTag<float> floats;
  const hn::ScalableTag<uint32_t> words;
  const auto lanes = static_cast<int64_t>(2 * hn::Lanes(words));
  const auto upper = hn::Set(words, 0xffff0000);
  const auto rounded = [&](auto value) {
    const auto word = hn::BitCast(words, Finished<Reducer>(value, divisor));
    const auto is_odd = hn::And(hn::ShiftRight<16>(word), hn::Set(words, 1));
    return hn::Add(hn::Add(word, hn::Set(words, 0x7fff)), is_odd);
  };
  const std::byte* const a = sources[0];  // Or each store would have these two read again.
  const std::byte* const b = sources[1];
  int64_t done = 0;
  for (; done + lanes <= count; done += lanes) {
    const auto load = [&](size_t source) {
      const std::byte* const data = source == 0 ? a : source == 1 ? b : sources[source];
      return hn::LoadU(words, reinterpret_cast<const uint32_t*>(data + 2 * (first + done)));
    };
    auto low = hn::BitCast(floats, hn::ShiftLeft<16>(load(0)));
    auto high = hn::BitCast(floats, hn::And(load(0), upper));
    for (size_t source = 1; source < sources.size(); ++source) {
      low = Combined<Reducer>(low, hn::BitCast(floats, hn::ShiftLeft<16>(load(source))));
      high = Combined<Reducer>(high, hn::BitCast(floats, hn::And(load(source), upper)));
    }
    const auto both = hn::Or(hn::ShiftRight<16>(rounded(low)), hn::And(rounded(high), upper));
    hn::StoreU(both, words, reinterpret_cast<uint32_t*>(out + done));
  }
  return done;
}

template <class Reducer>
HWY_NOINLINE void ReduceBlock(std::span<const std::byte* const> sources,
                              typename Reducer::Element* out, int64_t first, int64_t count,
                              int divisor) {
  using Element = typename Reducer::Element;
  if constexpr (HalfFloat<Element> && std::same_as<typename Reducer::Value, float>) {
    const int64_t done = ReduceVectors<Reducer>(sources, out, first, count, divisor);
    out += done;
    first += done;
    count -= done;
  }
  const auto at = [&](size_t source) {
    return reinterpret_cast<const Element*>(sources[source]) + first;
  };
  const Element* const a = at(0);
  const Element* const last = at(sources.size() - 1);
  // `out` may equal a source, but never lies at an offset from one.
  if (sources.size() == 2) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      out[i] =
          Reducer::Store(Reducer::Combine(Reducer::Load(a[i]), Reducer::Load(last[i])), divisor);
    }
    return;
  }
  alignas(64) typename Reducer::Value values[kReduceBlockBytes / sizeof(Element)];
  for (int64_t i = 0; i < count; ++i) values[i] = Reducer::Load(a[i]);
  for (size_t source = 1; source + 1 < sources.size(); ++source) {
    const Element* const next = at(source);
    for (int64_t i = 0; i < count; ++i) {
      values[i] = Reducer::Combine(values[i], Reducer::Load(next[i]));
    }
  }
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    out[i] = Reducer::Store(Reducer::Combine(values[i], Reducer::Load(last[i])), divisor);
  }
}

void Reduce(const Reduction& reduction, std::span<const std::byte* const> sources, std::byte* out,
            int64_t offset, int64_t bytes) {
  VisitReducer(reduction.dtype, reduction.op, [&]<class Reducer>(Reducer /*reducer*/) {
    using Element = typename Reducer::Element;
    ReduceBlock<Reducer>(sources, reinterpret_cast<Element*>(out), offset / sizeof(Element),
                         bytes / sizeof(Element), reduction.divisor);
  });
}

}  // namespace
}  // namespace rankwise::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankwise::internal {

HWY_EXPORT(Reduce);

void ReduceOnCpu(const Reduction& reduction, std::span<const std::byte* const> sources,
                 std::span<std::byte* const> destinations, int64_t bytes, size_t streamed) {
  const size_t cached = destinations.size() - streamed;
  alignas(64) std::byte block[kReduceBlockBytes];
  for (int64_t done = 0; done < bytes;) {
    // Blocks end on the last destination's cache lines, since part of a line cannot be streamed.
    const auto skew =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(destinations.back() + done) % 64);
    const int64_t length = std::min(kReduceBlockBytes - skew, bytes - done);
    std::byte* const result = cached > 0 ? destinations.front() + done : block;
    HWY_DYNAMIC_DISPATCH(Reduce)(reduction, sources, result, done, length);
    for (size_t i = 0; i < destinations.size(); ++i)
      CopyBytes(destinations[i] + done, result, length, i >= cached);
    done += length;
  }
}

}  // namespace rankwise::internal
#endif
