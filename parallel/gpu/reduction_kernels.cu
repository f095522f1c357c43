#include <bit>

#include "parallel/call/reducers.h"
#include "parallel/gpu/reduction_kernels.h"
#include "runtime/cuda/launch.cuh"

namespace rankwise::internal {
namespace {

constexpr int kBlock = ReductionChunk::kBlock;

template <class T, int kLength>
struct alignas(16) Pack {
  T items[kLength];
};

RANKWISE_HOST_DEVICE bool FitsPacks(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % 16 == 0;
}

// Shares rows among threads, which take kLength items each.
template <int kLength>
struct Rows {
  struct Share {
    int64_t row;
    int64_t first;
    int length;
  };

  Rows(int rows, int64_t length)
      : rows(rows), length(length), threads_in_row((length + kLength - 1) / kLength) {}

  int64_t threads() const { return rows * threads_in_row; }
  RANKWISE_HOST_DEVICE Share ShareOf(int64_t thread) const {
    const int64_t row = thread < threads_in_row ? 0 : thread / threads_in_row;
    const int64_t first = (thread - row * threads_in_row) * kLength;
    return {row, first, static_cast<int>(length - first < kLength ? length - first : kLength)};
  }

  int rows;
  int64_t length;
  int64_t threads_in_row;
};

// What a marked block is divided by: the least power of two that is no less than the group's size.
// Then each term is below 65536 / size, and no rounding on the way takes their sum to 65536.
float ScaleOf(const Reduction& reduction) {
  return static_cast<float>(std::bit_ceil(static_cast<unsigned>(reduction.divisor)));
}

// Each thread marks one block. Infinity and NaN do not count, since scaling would not help them.
struct MarkLargeBlocks {
  static constexpr int kPackLength = 8;
  static constexpr uint16_t kInfinity = 0x7c00;

  RANKWISE_HOST_DEVICE bool IsLarge(Float16 element) const {
    const int magnitude = element.bits & 0x7fff;
    return magnitude >= least_large.bits && magnitude < kInfinity;
  }

  RANKWISE_HOST_DEVICE void operator()(int64_t thread) const {
    const auto share = rows.ShareOf(thread);
    const Float16* const block = input + share.row * stride + share.first;
    bool large = false;
    if (share.length == kBlock && FitsPacks(block)) {
      for (int i = 0; i < kBlock; i += kPackLength) {
        const auto pack = *reinterpret_cast<const Pack<Float16, kPackLength>*>(block + i);
        for (const Float16 element : pack.items) large |= IsLarge(element);
      }
    } else {
      for (int i = 0; i < share.length; ++i) large |= IsLarge(block[i]);
    }
    marks[thread] = large ? 1 : 0;
  }

  Rows<kBlock> rows;
  const Float16* input;
  int64_t stride;
  uint8_t* marks;
  Float16 least_large;
};

// The conversions that follow take one item, and whether its block is marked.

template <class Reducer>
struct ToValue {
  using From = typename Reducer::Element;
  using To = typename Reducer::Value;
  RANKWISE_HOST_DEVICE To operator()(From element, bool /*marked*/) const {
    return Reducer::Load(element);
  }
};

template <class Reducer>
struct FromValue {
  using From = typename Reducer::Value;
  using To = typename Reducer::Element;
  RANKWISE_HOST_DEVICE To operator()(From value, bool /*marked*/) const {
    return Reducer::Store(value, divisor);
  }
  int divisor;
};

struct ScaleDown {
  using From = Float16;
  using To = Float16;
  RANKWISE_HOST_DEVICE To operator()(From element, bool marked) const {
    return marked ? Float16(float{element} * inverse_scale) : element;
  }
  float inverse_scale;
};

template <class Reducer>
struct DivideSum {
  using From = typename Reducer::Element;
  using To = From;
  RANKWISE_HOST_DEVICE To operator()(From sum, bool marked) const {
    typename Reducer::Value value = Reducer::Load(sum);
    if constexpr (std::same_as<From, Float16>) value *= marked ? scale : 1;
    return Reducer::Store(value, divisor);
  }
  int divisor;
  float scale;
};

// Each thread converts one pack of the narrower type. It may work in place if both are as wide.
template <class Conversion>
struct Convert {
  using From = typename Conversion::From;
  using To = typename Conversion::To;
  static constexpr int kLength = 16 / std::min(sizeof(From), sizeof(To));

  RANKWISE_HOST_DEVICE void operator()(int64_t thread) const {
    const auto share = rows.ShareOf(thread);
    const From* const in = from + share.row * from_stride + share.first;
    To* const out = to + share.row * rows.length + share.first;
    const bool marked =
        marks != nullptr && marks[share.row * blocks_in_row + share.first / kBlock] != 0;
    if constexpr (std::same_as<Conversion, ScaleDown>) {
      if (!marked && in == out) return;  // The usual case then touches only the marks.
    }
    if (share.length < kLength || !FitsPacks(in) || !FitsPacks(out)) {
#pragma unroll 1
      for (int i = 0; i < share.length; ++i) out[i] = conversion(in[i], marked);
      return;
    }
    const auto loaded = *reinterpret_cast<const Pack<From, kLength>*>(in);
    Pack<To, kLength> converted;
    for (int i = 0; i < kLength; ++i) converted.items[i] = conversion(loaded.items[i], marked);
    *reinterpret_cast<Pack<To, kLength>*>(out) = converted;
  }

  Conversion conversion;
  Rows<kLength> rows;
  const From* from;
  int64_t from_stride;
  To* to;
  const uint8_t* marks;  // May be null.
  int64_t blocks_in_row;
};

// Converts the rows of `chunk` that start with `first_row`.
struct Converter {
  template <class Conversion>
  void Launch(const Conversion& conversion) const {
    const int64_t blocks_in_row = chunk.BlocksInRow();
    const Convert<Conversion> body = {
        .conversion = conversion,
        .rows = {rows, chunk.call.count},
        .from = reinterpret_cast<const typename Conversion::From*>(from),
        .from_stride = chunk.stride,
        .to = reinterpret_cast<typename Conversion::To*>(to),
        .marks = chunk.marks == nullptr ? nullptr : chunk.marks + first_row * blocks_in_row,
        .blocks_in_row = blocks_in_row};
    gpu::Launch(body, body.rows.threads(), stream);
  }

  const ReductionChunk& chunk;
  const std::byte* from;
  std::byte* to;
  int first_row;
  int rows;
  Stream stream;
};

template <class Reducer>
concept Averages = Reducer::kOperator == ReduceOp::kAverage;

// The reducers of Recipe::Method::kConverted. No kernel is compiled for the others.
template <class Reducer>
concept Converts = !std::integral<typename Reducer::Element> &&
                   (std::integral<typename Reducer::Value> ||
                    (Averages<Reducer> && std::same_as<typename Reducer::Element, Float16>));

struct Loader : Converter {
  template <class Reducer>
  void operator()(Reducer /*reducer*/) const {
    if constexpr (Converts<Reducer>) Launch(ToValue<Reducer>{});
  }
};

struct Storer : Converter {
  template <class Reducer>
  void operator()(Reducer /*reducer*/) const {
    const int divisor = chunk.reduction.divisor;
    if (chunk.recipe.method == Recipe::Method::kConverted) {
      if constexpr (Converts<Reducer>) Launch(FromValue<Reducer>{divisor});
    } else if constexpr (Averages<Reducer>) {
      Launch(DivideSum<Reducer>{divisor, ScaleOf(chunk.reduction)});
    }
  }
};

}  // namespace

void MarkLargeBlocksOnGpu(const ReductionChunk& chunk, Stream stream) {
  const MarkLargeBlocks body = {.rows = {chunk.rows, chunk.call.count},
                                .input = reinterpret_cast<const Float16*>(chunk.call.input),
                                .stride = chunk.stride,
                                .marks = chunk.marks,
                                .least_large = Float16(0x1p16F / ScaleOf(chunk.reduction))};
  gpu::Launch(body, body.rows.threads(), stream);
}

void LoadValuesOnGpu(const ReductionChunk& chunk, Stream stream) {
  const Loader loader = {{chunk, chunk.call.input, chunk.values, 0, chunk.rows, stream}};
  if (chunk.recipe.method == Recipe::Method::kScaled) {
    loader.Launch(ScaleDown{1 / ScaleOf(chunk.reduction)});
  } else {
    VisitReducer(chunk.reduction.dtype, chunk.reduction.op, loader);
  }
}

void StoreValuesOnGpu(const ReductionChunk& chunk, Stream stream) {
  const std::byte* const result = chunk.OnValues().output;
  VisitReducer(chunk.reduction.dtype, chunk.reduction.op,
               Storer{{chunk, result, chunk.call.output, chunk.own_row, 1, stream}});
}

}  // namespace rankwise::internal
