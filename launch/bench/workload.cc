#include "launch/bench/workload.h"

#include <numeric>

#include "runtime/visit_dtype.h"

namespace rankwise::launch {
namespace {

using internal::Piece;

template <class T>
T Narrowed(double value) {
  return static_cast<T>(static_cast<std::conditional_t<std::is_class_v<T>, float, T>>(value));
}

std::vector<int64_t> OffsetsOf(const Counts& counts) {
  std::vector<int64_t> offsets(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), offsets.begin() + 1);
  return offsets;
}

}  // namespace

Workload::Workload(const Communicator& world, Kind kind, internal::Reduction reduction,
                   int64_t bytes, const BenchOptions& options, bool communication_tensors)
    : world_(world),
      call_{.kind = kind,
            .reduction = reduction,
            .rank = world.rank(),
            .size = world.size(),
            .root = HasRoot(kind) ? 0 : -1},
      asynchronous_(options.asynchronous),
      in_place_(kind == Kind::kBroadcast || (options.in_place && kind == Kind::kAllReduce)),
      reduce_scatter_{.op = reduction.op} {
  const int64_t width = call_.width();
  LayOut(kind == Kind::kBarrier ? 0 : std::max<int64_t>(bytes / width, 1), options.uneven);
  const int rank = call_.rank;
  if (kind == Kind::kSend && (rank ^ 1) < call_.size) (rank % 2 == 0 ? to_ : from_) = rank ^ 1;
  if (kind == Kind::kRecv) {
    to_ = (rank + 1) % call_.size;
    from_ = (rank + call_.size - 1) % call_.size;
  }
  int64_t output_bytes = 0;
  for (int peer = 0; peer < call_.size; ++peer) {
    output_bytes = std::max(output_bytes, call_.RecvFrom(peer).offset + call_.RecvFrom(peer).bytes);
  }

  const auto allocate = [&](int64_t count) {
    const int lead = options.misaligned ? 1 : 0;
    const Tensor all = communication_tensors ? world.NewTensor({lead + count}, reduction.dtype)
                                             : Tensor::Empty({lead + count}, reduction.dtype);
    return all.Slice(lead, lead + count);
  };
  output_ = allocate(output_bytes / width);
  input_ = in_place_ ? output_.Slice(0, call_.InputBytes() / width)
                     : allocate(call_.InputBytes() / width);
  ClearOutput();
  original_ = Tensor::Empty(input_.shape(), reduction.dtype, {.location = Location::kCpu});
  internal::VisitDType(reduction.dtype, [&]<class T>(T /*type*/) {
    T* const values = original_.data<T>();
    for (int64_t i = 0; i < original_.size(); ++i) values[i] = Narrowed<T>(Value(rank, i));
  });
  if (input_.location() == Location::kGpu) original_ = Tensor::From(original_);
  call_.input = static_cast<const std::byte*>(input_.data());
  call_.output = static_cast<std::byte*>(output_.data());
}

void Workload::LayOut(int64_t elements, bool uneven) {
  const bool has_parts = call_.HasParts();
  const int parts = has_parts ? call_.size : 1;
  call_.count = (elements + parts - 1) / parts;
  bytes_ = call_.count * parts * call_.width();
  if (!has_parts || !uneven) return;
  // Parts are by turns a quarter longer and shorter.
  Counts& counts = all_gather_.counts;
  for (int member = 0; member < parts; ++member) {
    counts.push_back(call_.count + (member % 2 == 0 ? 1 : -1) * (call_.count / 4));
  }
  all_to_all_.send_counts = gather_.counts = reduce_scatter_.counts = counts;
  call_.count = 0;
  call_.offsets = offsets_ = OffsetsOf(counts);
  bytes_ = offsets_.back() * call_.width();
  if (call_.kind != Kind::kAllToAll) return;
  all_to_all_.recv_counts.assign(parts, counts[call_.rank]);
  call_.recv_offsets = recv_offsets_ = OffsetsOf(all_to_all_.recv_counts);
}

// In a reduction, two ranks differ from the neutral value, so the result is exact in any order.
double Workload::Value(int rank, int64_t index) const {
  const auto varied = static_cast<double>((index + rank * 7) & 7);
  if (!IsReduction(call_.kind)) return varied + static_cast<double>((index >> 3) & 7) * 8;
  if ((rank + (index >> 3 & 0xffff)) % call_.size < 2) return varied;
  return call_.reduction.op == ReduceOp::kProduct ? 1 : 0;
}

double Workload::ReducedValue(int64_t index) const {
  const ReduceOp op = call_.reduction.op;
  double result = Value(0, index);
  for (int rank = 1; rank < call_.size; ++rank) {
    const double next = Value(rank, index);
    result = op == ReduceOp::kProduct ? result * next
             : op == ReduceOp::kMin   ? std::min(result, next)
             : op == ReduceOp::kMax   ? std::max(result, next)
                                      : result + next;
  }
  return op == ReduceOp::kAverage ? result / call_.size : result;
}

void Workload::ClearOutput() const {
  Copy(Tensor::Zeros(output_.shape(), output_.dtype()), output_);
}

void Workload::Refill() const {
  volatile std::byte* const output = call_.output;
  const int64_t on_host = output_.location() == Location::kCpu ? output_.bytes() : 0;
  for (int64_t line = 0; line < on_host; line += 64) output[line] = std::byte{output[line]};
  Copy(original_, input_);
  Synchronize();
}

void Workload::Run() const {
#define RANKWISE_CALL(Name, ...) \
  asynchronous_ ? world_.Name##Async(__VA_ARGS__).Wait() : world_.Name(__VA_ARGS__)
  const ReduceOp op = call_.reduction.op;
  switch (call_.kind) {
    case Kind::kAllGather:
      return RANKWISE_CALL(AllGather, input_, output_, all_gather_);
    case Kind::kAllReduce:
      return RANKWISE_CALL(AllReduce, input_, output_, {.op = op});
    case Kind::kAllToAll:
      return RANKWISE_CALL(AllToAll, input_, output_, all_to_all_);
    case Kind::kBroadcast:
      return RANKWISE_CALL(Broadcast, output_, {.root = 0});
    case Kind::kGather:
      return RANKWISE_CALL(Gather, input_, output_, gather_);
    case Kind::kReduce:
      return RANKWISE_CALL(Reduce, input_, output_, {.op = op, .root = 0});
    case Kind::kReduceScatter:
      return RANKWISE_CALL(ReduceScatter, input_, output_, reduce_scatter_);
    case Kind::kScatter:
      return RANKWISE_CALL(Scatter, input_, output_, gather_);
    case Kind::kRecv:
      return RANKWISE_CALL(SendRecv, input_, output_, {.from = from_, .to = to_});
    case Kind::kSend:
      if (to_ >= 0) RANKWISE_CALL(Send, input_, {.peer = to_});
      if (from_ >= 0) RANKWISE_CALL(Recv, output_, {.peer = from_});
      return;
    default:
      return RANKWISE_CALL(Barrier, CallSite::Here());
  }
#undef RANKWISE_CALL
}

int64_t Workload::CountWrong() const {
  ClearOutput();
  Refill();
  Run();
  const Tensor result = Tensor::From(output_, {.location = Location::kCpu});
  const bool reduces = IsReduction(call_.kind);
  const int64_t width = call_.width();
  const int64_t source = call_.SourceOffset() / width;
  int64_t wrong = 0;
  internal::VisitDType(result.dtype(), [&]<class T>(T /*type*/) {
    for (int peer = 0; peer < (reduces ? 1 : call_.size); ++peer) {
      if (IsTransfer(call_.kind) && peer != from_) continue;
      const Piece piece = call_.RecvFrom(peer);
      const T* const values = result.data<T>() + piece.offset / width;
      for (int64_t i = 0, count = piece.bytes / width; i < count; ++i) {
        const double expected = reduces ? ReducedValue(source + i) : Value(peer, source + i);
        wrong += values[i] == Narrowed<T>(expected) ? 0 : 1;
      }
    }
  });
  return wrong;
}

}  // namespace rankwise::launch
