#include <algorithm>

#include "ops/cpu/tuning.h"
#include "ops/range_plan.h"
#include "runtime/cpu/thread_pool.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/range_loop.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rankwise::internal::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Vectors are at most a cache line, and the loops below write whole lines.
template <class T>
using Tag = hn::CappedTag<T, kCacheLine / sizeof(T)>;

template <bool kStream, class D>
HWY_INLINE void Put(hn::Vec<D> vector, D tag, hn::TFromD<D>* aligned) {
  if constexpr (kStream) {
    hn::Stream(vector, tag, aligned);
  } else {
    hn::Store(vector, tag, aligned);
  }
}

template <bool kStream, class Word>
void WriteLines(IntegerSteps<Word> steps, Word* output, int64_t begin, int64_t end) {
  const Tag<Word> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  Word first[kCacheLine / sizeof(Word)];
  for (int64_t lane = 0; lane < lanes; ++lane) first[lane] = steps(begin + lane);
  auto values = hn::LoadU(tag, first);
  const auto stride = hn::Set(tag, static_cast<Word>(lanes) * steps.delta);
#pragma GCC unroll 4
  for (int64_t i = begin; i < end; i += lanes) {
    Put<kStream>(values, tag, output + i);
    values = hn::Add(values, stride);
  }
}

template <bool kStream, class Float>
void WriteLines(FloatSteps<Float> steps, Float* output, int64_t begin, int64_t end) {
  if constexpr (!HWY_NATIVE_FMA) {  // MulAdd would round twice.
    for (int64_t i = begin; i < end; ++i) output[i] = steps(i);
  } else {
    constexpr int64_t kPerLine = kCacheLine / sizeof(Float);
    const Tag<double> tag;
    const hn::Rebind<Float, Tag<double>> output_tag;
    const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
    const auto start = hn::Set(tag, steps.start);
    const auto delta = hn::Set(tag, steps.delta);
    // Indices of memory that exists are exact in a double. Only one addition a line waits for the
    // one before it.
    auto line_indices = hn::Iota(tag, static_cast<double>(begin));
    for (int64_t line = begin; line < end; line += kPerLine) {
      for (int64_t i = 0; i < kPerLine; i += lanes) {
        const auto indices = hn::Add(line_indices, hn::Set(tag, static_cast<double>(i)));
        const auto values = hn::MulAdd(indices, delta, start);
        if constexpr (std::same_as<Float, float>) {
          Put<kStream>(hn::DemoteTo(output_tag, values), output_tag, output + line + i);
        } else {
          Put<kStream>(values, output_tag, output + line + i);
        }
      }
      line_indices = hn::Add(line_indices, hn::Set(tag, kPerLine));
    }
  }
}

template <class Formula>
void WriteElements(Formula steps, const TensorView& view, int64_t begin, int64_t end) {
  using T = typename Formula::Element;
  constexpr int64_t kSize = sizeof(T);
  T* const output = static_cast<T*>(view.data());
  const int64_t lines_begin = std::min(end, begin + BytesToLine(output + begin) / kSize);
  const int64_t lines_end = end - (end - lines_begin) % (kCacheLine / kSize);
  for (int64_t i = begin; i < lines_begin; ++i) output[i] = steps(i);
  if (view.bytes() >= kBeyondCacheBytes) {
    WriteLines<true>(steps, output, lines_begin, lines_end);
    hwy::FlushStream();
  } else {
    WriteLines<false>(steps, output, lines_begin, lines_end);
  }
  for (int64_t i = lines_end; i < end; ++i) output[i] = steps(i);
}

void WriteStepsPart(const Steps& steps, const TensorView& output, int64_t begin, int64_t end) {
  std::visit([&](const auto& formula) { WriteElements(formula, output, begin, end); }, steps);
}

}  // namespace rankwise::internal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankwise::internal::cpu {

HWY_EXPORT(WriteStepsPart);

void WriteSteps(const Steps& steps, const TensorView& output) {
  ParallelFor(output.size(), kBytesPerThread / SizeOf(output.dtype()),
              [&](int64_t begin, int64_t end) {
                HWY_DYNAMIC_DISPATCH(WriteStepsPart)(steps, output, begin, end);
              });
}

}  // namespace rankwise::internal::cpu
#endif
