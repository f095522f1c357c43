#include "rankwise/ops/randperm.h"

#include "context/context_internal.h"
#include "context/log.h"
#include "ops/arguments.h"
#include "ops/randperm_plan.h"
#include "runtime/observe/observation.h"

namespace rankwise {
namespace internal {
namespace {

constexpr std::string_view kRandperm = "Randperm";
constexpr std::string_view kSliceOp = "RandpermSlice";

// A call's arguments, checked.
struct Request {
  std::string_view op;
  int64_t n;
  int64_t begin;
  int64_t count;
  int64_t length;  // With the padding.
  uint64_t pad;
  std::optional<uint64_t> seed;
};

Scalar::Value ReadInteger(std::string_view name, const Scalar& scalar, Stream stream) {
  if (!IsInteger(scalar.dtype())) {
    Throw<TypeError>("Randperm: {} must be an integer, not {}", name, Name(scalar.dtype()));
  }
  return ReadScalar(kRandperm, name, scalar, stream);
}

int64_t CheckSize(std::string_view op, Scalar::Value n, DType dtype) {
  if (!IsInteger(dtype)) Throw<TypeError>("{} makes integers, not {}", op, Name(dtype));
  if (n < 0 || n > kMaxPermutationSize) {
    Throw<ValueError>("{}: n must lie between 0 and 2^62, not {:.0f}", op, n);
  }
  if (n > 0 && !Fits(n - 1, dtype)) {
    Throw<ValueError>("{}: n is {:.0f}, but {} cannot hold {:.0f}", op, n, Name(dtype), n - 1);
  }
  return static_cast<int64_t>(n);
}

Request CheckWhole(const Scalar& size, DType dtype, const RandpermOptions& options) {
  const int64_t n = CheckSize(kRandperm, ReadInteger("n", size, options.stream), dtype);
  const int64_t length = options.max_length.value_or(n);
  if (length < 0) Throw<ValueError>("Randperm: max_length cannot be negative, but is {}", length);
  if (n > length) Throw<RuntimeError>("Randperm: n ({}) cannot exceed max_length_ ({})", n, length);
  const Scalar::Value pad = ReadInteger("pad", options.pad, options.stream);
  if (length > n && !Fits(pad, dtype)) {
    Throw<ValueError>("Randperm: pad ({:.0f}) does not fit {}", pad, Name(dtype));
  }
  const uint64_t pad_bits =
      pad < 0 ? static_cast<uint64_t>(static_cast<int64_t>(pad)) : static_cast<uint64_t>(pad);
  return {.op = kRandperm,
          .n = n,
          .begin = 0,
          .count = n,
          .length = length,
          .pad = pad_bits,
          .seed = options.seed};
}

Request CheckSlice(const PermutationSlice& slice, DType dtype) {
  const int64_t n = CheckSize(kSliceOp, slice.n, dtype);
  if (slice.begin < 0 || slice.begin > slice.end || slice.end > n) {
    Throw<ValueError>("RandpermSlice: [{}, {}) does not lie in a permutation of {}", slice.begin,
                      slice.end, n);
  }
  const int64_t count = slice.end - slice.begin;
  return {.op = kSliceOp,
          .n = n,
          .begin = slice.begin,
          .count = count,
          .length = count,
          .pad = 0,
          .seed = slice.seed};
}

void CheckCapture(const Request& request, Location location, Stream stream) {
  if (!request.seed && location == Location::kGpu && gpu::IsCapturing(stream)) {
    Throw<RuntimeError>(
        "Randperm needs a seed during a stream capture, since every replay gives the same order");
  }
}

void Run(const Request& request, const TensorView& output, Stream stream) {
  // An empty result draws too, so that ranks with different sizes keep their generators in step.
  const uint64_t seed = request.seed ? *request.seed : DrawSeed();
  if (request.length == 0) return;
  const RandpermPlan plan{.permutation = MakePermutation(request.n, seed),
                          .begin = request.begin,
                          .count = request.count,
                          .pad = request.pad};
  RunOp(request.op, nullptr, output, stream, [&] {
    if (output.location() == Location::kCpu) {
      cpu::WritePermutation(plan, output);
    } else {
      gpu::WritePermutation(plan, output, stream);
    }
  });
}

Tensor RunIntoNew(const Request& request, DType dtype, Location location, Stream stream) {
  CheckCapture(request, location, stream);
  Tensor output = Tensor::Empty({request.length}, dtype, {.location = location, .stream = stream});
  Run(request, output, stream);
  return output;
}

}  // namespace
}  // namespace internal

Tensor Randperm(const Scalar& n, const RandpermOptions& options) {
  const DType dtype = options.dtype.value_or(DType::kInt64);
  const auto request = internal::CheckWhole(n, dtype, options);
  return internal::RunIntoNew(request, dtype, internal::OutputLocation(options.location, {&n}),
                              options.stream);
}

void Randperm(const Scalar& n, const TensorView& output, const RandpermOptions& options) {
  internal::CheckOutputOptions(internal::kRandperm, output, options.dtype, options.location);
  const auto request = internal::CheckWhole(n, output.dtype(), options);
  internal::CheckOutputSize(internal::kRandperm, output, request.length);
  internal::CheckCapture(request, output.location(), options.stream);
  internal::Run(request, output, options.stream);
}

Tensor RandpermSlice(const PermutationSlice& slice, const RandpermSliceOptions& options) {
  const DType dtype = options.dtype.value_or(DType::kInt64);
  const auto request = internal::CheckSlice(slice, dtype);
  return internal::RunIntoNew(request, dtype, internal::OutputLocation(options.location, {}),
                              options.stream);
}

void RandpermSlice(const PermutationSlice& slice, const TensorView& output,
                   const RandpermSliceOptions& options) {
  internal::CheckOutputOptions(internal::kSliceOp, output, options.dtype, options.location);
  const auto request = internal::CheckSlice(slice, output.dtype());
  internal::CheckOutputSize(internal::kSliceOp, output, request.length);
  internal::Run(request, output, options.stream);
}

}  // namespace rankwise
