#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "rankwise/context/error.h"
#include "rankwise/runtime/tensor.h"
#include "runtime/target.h"

namespace rankwise::test {

using Bytes = std::vector<uint8_t>;
using internal::TargetLocation;

// Matches a function that throws an `ErrorType` whose message contains `fragment`.
template <class ErrorType>
auto Fails(const std::string& fragment) {
  return testing::ThrowsMessage<ErrorType>(testing::HasSubstr(fragment));
}

inline Bytes BytesOf(const ConstTensorView& view) {
  Bytes bytes(view.bytes());
  Copy(view, TensorView(bytes.data(), view.dtype(), view.shape(), Location::kCpu));
  return bytes;
}

inline Bytes RandomBytes(int64_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<uint64_t> words(count / 8 + 1);
  std::ranges::generate(words, std::ref(random));
  const auto* first = reinterpret_cast<const uint8_t*>(words.data());
  return {first, first + count};
}

// An output that starts `offset` elements past an aligned address, between bytes that must survive.
class GuardedOutput {
 public:
  GuardedOutput(const Shape& shape, DType dtype, int64_t offset, Location location)
      : begin_(kGuardBytes + offset * SizeOf(dtype)),
        memory_(Tensor::From(Bytes(begin_ + shape.elements() * SizeOf(dtype) + kGuardBytes, kMark),
                             {.location = location})),
        view_(memory_.data<uint8_t>() + begin_, dtype, shape, location) {}

  const TensorView& view() const { return view_; }

  // Throws, which fails a test or a property alike, if the guards were written.
  Bytes Read() const {
    const Bytes all = BytesOf(memory_);
    const auto is_mark = [](uint8_t byte) { return byte == kMark; };
    if (!std::all_of(all.begin(), all.begin() + begin_, is_mark) ||
        !std::all_of(all.end() - kGuardBytes, all.end(), is_mark)) {
      throw std::logic_error("an op wrote outside its output");
    }
    return {all.begin() + begin_, all.end() - kGuardBytes};
  }

 private:
  static constexpr int64_t kGuardBytes = 64;
  static constexpr uint8_t kMark = 0xa5;

  int64_t begin_;
  Tensor memory_;
  TensorView view_;
};

// Calls `check(location)` on the CPU with each instruction set that it has, then on the GPU if that
// is the target. Holding them all to the same bytes also holds them to each other.
template <class Check>
void OnEveryBackend(const Check& check) {
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  } restore;
  for (const int64_t instructions : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(instructions));
    hwy::SetSupportedTargetsForTest(instructions);
    check(Location::kCpu);
  }
  if (TargetLocation() == Location::kGpu) check(Location::kGpu);
}

}  // namespace rankwise::test
