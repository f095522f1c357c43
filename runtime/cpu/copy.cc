#include "runtime/cpu/copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/copy.cc"
#define HWY_DISABLED_TARGETS (HWY_SSE4 | HWY_AVX3_DL)  // NOLINT
#include <hwy/foreach_target.h>
// Only after foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rankwise::internal::HWY_NAMESPACE {
namespace {

// At least two cache lines.
void CopyLines(std::byte* to, const std::byte* from, int64_t bytes, bool past_cache) {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr int64_t kLine = 64;
  const hn::CappedTag<uint32_t, kLine / 4> words;
  const auto step = static_cast<int64_t>(4 * hn::Lanes(words));
  const auto head = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kLine);
  std::memcpy(to, from, head);
  int64_t done = head;
  for (; done + kLine <= bytes; done += kLine) {
    for (int64_t at = done; at < done + kLine; at += step) {
      const auto vector = hn::LoadU(words, reinterpret_cast<const uint32_t*>(from + at));
      auto* const place = reinterpret_cast<uint32_t*>(to + at);
      past_cache ? hn::Stream(vector, words, place) : hn::Store(vector, words, place);
    }
    asm volatile("");  // Or the compiler would make this a call of memcpy again.
  }
  std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace
}  // namespace rankwise::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rankwise::internal {

HWY_EXPORT(CopyLines);

void CopyVectors(std::byte* to, const std::byte* from, int64_t bytes, bool past_cache) {
  HWY_DYNAMIC_DISPATCH(CopyLines)(to, from, bytes, past_cache);
}

void FinishStreaming() { hwy::FlushStream(); }

}  // namespace rankwise::internal
#endif
