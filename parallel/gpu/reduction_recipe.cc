#include "parallel/gpu/reduction_recipe.h"

#include <bit>

namespace rankwise::internal {
namespace {

// A float16 average this small is bound by latency and not by bytes. As float32 it takes one of
// NCCL's calls where scaling takes two, and it is rounded only once.
constexpr int64_t kMostBytesToWiden = 32 << 10;

Recipe RecipeOfAverage(const Collective& call) {
  using enum Recipe::Method;
  const DType dtype = call.reduction.dtype;
  if (!IsFloating(dtype)) return {dtype, ncclSum, kDivided};
  if (dtype == DType::kFloat16) {
    return call.LargestInput() <= kMostBytesToWiden ? Recipe{DType::kFloat32, ncclSum, kConverted}
                                                    : Recipe{dtype, ncclSum, kScaled};
  }
  // NCCL scales each input by 1/n rounded to the element's type, which is biased unless n is a
  // power of two. A bfloat16 has the range of a float32, so its sum needs no scaling.
  const bool exact = std::has_single_bit(static_cast<unsigned>(call.reduction.divisor));
  return exact ? Recipe{dtype, ncclAvg} : Recipe{dtype, ncclSum, kDivided};
}

}  // namespace

Recipe Recipe::Of(const Collective& reduction) {
  const DType dtype = reduction.reduction.dtype;
  const ReduceOp op = reduction.reduction.op;
  if (dtype == DType::kBool) {
    return {DType::kUInt8, op == ReduceOp::kSum || op == ReduceOp::kMax ? ncclMax : ncclMin};
  }
  if (op == ReduceOp::kSum) return {dtype, ncclSum};
  if (op == ReduceOp::kProduct) return {dtype, ncclProd};
  if (op == ReduceOp::kAverage) return RecipeOfAverage(reduction);
  const ncclRedOp_t extreme = op == ReduceOp::kMax ? ncclMax : ncclMin;
  if (!IsFloating(dtype)) return {dtype, extreme};
  // NCCL's own min and max of floats drop NaN.
  return {dtype == DType::kFloat64 ? DType::kInt64 : DType::kInt32, extreme, Method::kConverted};
}

}  // namespace rankwise::internal
