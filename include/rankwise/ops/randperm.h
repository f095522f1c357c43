#pragma once

#include <cstdint>
#include <optional>

#include "rankwise/api.h"
#include "rankwise/ops/scalar.h"
#include "rankwise/runtime/tensor.h"

namespace rankwise {

inline constexpr int64_t kMaxPermutationSize = int64_t{1} << 62;

struct RandpermOptions {
  std::optional<DType> dtype = std::nullopt;  // An integer type; by default the output's, or int64.
  // By default where `n` is if it is a tensor, else the context's target.
  std::optional<Location> location = std::nullopt;
  std::optional<int64_t> max_length = std::nullopt;  // The result's length, by default n.
  Scalar pad = -1;                                   // Fills the result after the first n.
  std::optional<uint64_t> seed = std::nullopt;  // By default drawn from the process's generator.
  Stream stream = {};
};

// 0 to n - 1 in a random order, which depends on the seed and n alone: it is the same for every
// dtype, device and release.
RANKWISE_API Tensor Randperm(const Scalar& n, const RandpermOptions& options = {});

// The same into `output`, which must have max_length elements.
RANKWISE_API void Randperm(const Scalar& n, const TensorView& output,
                           const RandpermOptions& options = {});

// Elements [begin, end) of Randperm(n, {.seed = seed}).
struct PermutationSlice {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t n = 0;
  uint64_t seed = 0;
};

struct RandpermSliceOptions {
  std::optional<DType> dtype = std::nullopt;  // An integer type; by default the output's, or int64.
  std::optional<Location> location = std::nullopt;  // By default the context's target.
  Stream stream = {};
};

// Computes a slice without the rest, in time and memory that depend on its length alone.
RANKWISE_API Tensor RandpermSlice(const PermutationSlice& slice,
                                  const RandpermSliceOptions& options = {});
RANKWISE_API void RandpermSlice(const PermutationSlice& slice, const TensorView& output,
                                const RandpermSliceOptions& options = {});

}  // namespace rankwise
