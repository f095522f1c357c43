// The GPU's reductions that need kernels: their values, their bytes in NCCL, and their scratch.

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "runtime/visit_dtype.h"
#include "tests/parallel/nccl_spy.h"
#include "tests/parallel/reference.h"
#include "tests/support/job_main.h"

namespace rw = rankwise;
using rw::DType;
using rw::ReduceOp;

namespace {

using Bytes = std::vector<uint8_t>;

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kScratchBound = 16 * kMiB;
constexpr int kPeriod = 1021;  // A prime, so that a misplaced chunk, row or mark shows.

// Sums of these over up to 8 ranks are exact in any order. In float16, some overflow unless they
// are scaled, and others vanish if they are.
float Element(int rank, int phase) {
  const auto digits = static_cast<float>((phase * 7 + rank * 3) % 31 + 1);
  if (phase < 100) return digits * 2048;
  if (phase >= 150 && phase < 200) return rank == 1 ? -digits * 2048 : -2048;
  if (phase >= 300 && phase < 400) return digits * 0x1p-24F;
  if (phase == 860 && rank == 1) return NAN;
  return phase % 2 == 0 ? digits : -digits;
}

float Reduced(ReduceOp op, int ranks, int phase) {
  double result = Element(0, phase);
  for (int rank = 1; rank < ranks; ++rank) {
    const double next = Element(rank, phase);
    if (op == ReduceOp::kAverage || std::isnan(next)) {
      result += next;
    } else if (op == ReduceOp::kMax ? next > result : next < result) {
      result = next;
    }
  }
  return static_cast<float>(op == ReduceOp::kAverage ? result / ranks : result);
}

enum class Form { kAllReduce, kReduce, kReduceScatter, kUnevenReduceScatter };
constexpr Form kForms[] = {Form::kAllReduce, Form::kReduce, Form::kReduceScatter,
                           Form::kUnevenReduceScatter};

// One rank's buffers for a reduction of about `bytes` of input.
class Problem {
 public:
  Problem(Form form, DType dtype, ReduceOp op, int64_t bytes, bool in_place)
      : form_(form), dtype_(dtype), op_(op) {
    const int rank = world_.rank();
    const int size = world_.size();
    const int64_t part = bytes / SizeOf(dtype) / size + 3;
    const int64_t count = part * size;
    int64_t length = form == Form::kReduce && rank != root_ ? 0 : count;
    if (form == Form::kReduceScatter || form == Form::kUnevenReduceScatter) {
      rw::Counts parts(size, part);
      if (form == Form::kUnevenReduceScatter) {
        parts.assign(size, 0);  // A part that is short, one that is long, and empty ones.
        parts.front() = 77;
        parts.back() = count - 77;
        counts_ = parts;
      }
      first_ = std::accumulate(parts.begin(), parts.begin() + rank, int64_t{0});
      length = parts[rank];
    }
    input_ = rw::Tensor::Empty({count}, dtype);
    output_ = in_place ? input_.Slice(first_, first_ + length) : rw::Tensor::Empty({length}, dtype);
    bytes_ = input_.bytes() + (in_place ? 0 : output_.bytes());
    Refill();
  }

  int64_t input_bytes() const { return input_.bytes(); }
  int64_t bytes() const { return bytes_; }

  void Refill() const {
    const Bytes bytes =
        Periodic(0, input_.size(), [&](int phase) { return Element(world_.rank(), phase); });
    Copy({bytes.data(), dtype_, input_.shape(), rw::Location::kCpu}, input_);
  }

  rw::Call AsCall() const {
    if (form_ == Form::kAllReduce) return rw::Call::AllReduce(input_, output_, {.op = op_});
    if (form_ == Form::kReduce)
      return rw::Call::Reduce(input_, output_, {.op = op_, .root = root_});
    return rw::Call::ReduceScatter(input_, output_, {.counts = counts_, .op = op_});
  }

  void Verify() const {
    Bytes actual(output_.bytes());
    Copy(output_, {actual.data(), dtype_, output_.shape(), rw::Location::kCpu});
    const Bytes expected = Periodic(first_, output_.size(),
                                    [&](int phase) { return Reduced(op_, world_.size(), phase); });
    EXPECT_EQ(reference::FirstDifference(actual, expected, dtype_, true), -1)
        << "form " << static_cast<int>(form_) << ' ' << Name(op_) << ' ' << dtype_;
  }

 private:
  // Elements [first, first + count) of the endless repetition of value_at(0 to kPeriod - 1).
  Bytes Periodic(int64_t first, int64_t count, const std::function<float(int)>& value_at) const {
    Bytes bytes(count * SizeOf(dtype_));
    rw::internal::VisitDType(dtype_, [&]<class T>(T /*type*/) {
      T period[kPeriod];
      for (int i = 0; i < kPeriod; ++i) period[i] = static_cast<T>(value_at((first + i) % kPeriod));
      for (size_t at = 0; at < bytes.size(); at += sizeof(period)) {
        std::memcpy(&bytes[at], period, std::min(sizeof(period), bytes.size() - at));
      }
    });
    return bytes;
  }

  const rw::Communicator world_ = TheJob().world();
  const int root_ = 1;
  Form form_;
  DType dtype_;
  ReduceOp op_;
  rw::Counts counts_;
  int64_t first_ = 0;  // Of the input's elements, the one that the output starts with.
  int64_t bytes_ = 0;
  rw::Tensor input_;
  rw::Tensor output_;
};

class GpuReductions : public testing::Test {
 protected:
  // Runs the problems as one batch, with no more than `scratch` bytes to spare, and checks them.
  NcclTraffic Solve(const std::vector<Problem>& problems, int64_t scratch) {
    std::vector<rw::Call> calls;
    int64_t cap = scratch;
    for (const Problem& problem : problems) {
      calls.push_back(problem.AsCall());
      cap += problem.bytes();
    }
    rw::SetContext({.variable_memory_max_size = std::to_string((cap + 1) / 0x1p20) + "MB"});
    TakeNcclTraffic();
    EXPECT_NO_THROW(world_.Batch(std::move(calls)));
    const NcclTraffic traffic = TakeNcclTraffic();
    rw::SetContext({.variable_memory_max_size = "unlimited"});
    for (const Problem& problem : problems) problem.Verify();
    world_.Synchronize();  // The cap must not count tensors that a call still holds.
    return traffic;
  }

  const rw::Communicator world_ = TheJob().world();
};

TEST_F(GpuReductions, AverageSixteenBitFloatsInSixteenBits) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    for (const Form form : kForms) {
      for (const bool in_place : {false, true}) {
        const Problem problem(form, dtype, ReduceOp::kAverage, 100'000, in_place);
        const int64_t bytes = problem.input_bytes();
        const int64_t for_marks = dtype == DType::kFloat16 ? bytes / 60 : 0;
        const int64_t for_values = dtype == DType::kFloat16 && form != Form::kAllReduce ? bytes : 0;
        const NcclTraffic traffic = Solve({problem}, for_values + for_marks + 1024);
        EXPECT_GE(traffic.input_bytes, bytes);
        EXPECT_LE(traffic.input_bytes, bytes + for_marks) << dtype;
      }
    }
  }
}

TEST_F(GpuReductions, AverageFewFloat16sInOneCall) {
  const Problem problem(Form::kAllReduce, DType::kFloat16, ReduceOp::kAverage, 30'000, true);
  EXPECT_EQ(Solve({problem}, kScratchBound).calls, 1);
}

// 65504 is the largest float16, and 65536 / 8 is where groups of 5 to 8 start to scale.
TEST_F(GpuReductions, AverageFloat16sOnBothSidesOfEachLimit) {
  for (const float value : {65504.0F, 32768.0F, 32752.0F, 16384.0F, 16376.0F, 8192.0F, 8188.0F}) {
    const rw::Tensor tensor = rw::Tensor::From(std::vector(20'000, rw::Float16(-value)));
    world_.AllReduce(tensor, {.op = ReduceOp::kAverage});
    for (const rw::Float16 average : tensor.ToVector<rw::Float16>()) {
      ASSERT_NEAR(float{average}, -value, value / 512);
    }
  }
}

TEST_F(GpuReductions, KeepTinyFloat16sBesideInfinityAndNaN) {
  std::vector values(20'000, rw::Float16(0x1p-24F));
  values[0] = rw::Float16(INFINITY);
  values[1] = rw::Float16(NAN);
  const rw::Tensor tensor = rw::Tensor::From(values);
  world_.AllReduce(tensor, {.op = ReduceOp::kAverage});
  const std::vector averages = tensor.ToVector<rw::Float16>();
  EXPECT_EQ(averages[0], values[0]);
  EXPECT_TRUE(std::isnan(float{averages[1]}));
  EXPECT_THAT(std::span(averages).subspan(2), testing::Each(values[2]));
}

TEST_F(GpuReductions, WorkInChunksThroughBoundedScratch) {
  const struct {
    Form form;
    DType dtype;
    ReduceOp op;
    int64_t bytes;
    bool in_place;
  } cases[] = {{Form::kAllReduce, DType::kBFloat16, ReduceOp::kMax, 9 * kMiB, true},
               {Form::kReduce, DType::kFloat64, ReduceOp::kMin, 17 * kMiB, false},
               {Form::kReduce, DType::kFloat16, ReduceOp::kAverage, 16 * kMiB, true},
               {Form::kReduceScatter, DType::kFloat16, ReduceOp::kAverage, 16 * kMiB, true},
               {Form::kReduceScatter, DType::kFloat32, ReduceOp::kMax, 33 * kMiB, false},
               {Form::kUnevenReduceScatter, DType::kFloat16, ReduceOp::kMin, 9 * kMiB, true}};
  for (const auto& [form, dtype, op, bytes, in_place] : cases) {
    EXPECT_GT(Solve({Problem(form, dtype, op, bytes, in_place)}, kScratchBound).calls, 1);
  }
}

TEST_F(GpuReductions, ShareTheBoundWithinABatch) {
  std::vector<Problem> problems;
  for (const Form form : kForms) {
    problems.emplace_back(form, DType::kFloat16, ReduceOp::kAverage, 200'000, false);
    problems.emplace_back(form, DType::kFloat32, ReduceOp::kMin, 6 * kMiB, true);
    problems.emplace_back(form, DType::kBFloat16, ReduceOp::kAverage, 1000, true);
  }
  Solve(problems, kScratchBound);
}

TEST_F(GpuReductions, AreCapturedAndReplayed) {
  const Problem average(Form::kReduceScatter, DType::kFloat16, ReduceOp::kAverage, 100'000, true);
  const Problem largest(Form::kReduce, DType::kFloat64, ReduceOp::kMax, 17 * kMiB, true);
  rw::SetContext({.mode = rw::Mode::kGraph});
  rw::Step step("reduce", [&](rw::Stream stream) {
    world_.Batch({average.AsCall(), largest.AsCall()}, {.stream = stream});
  });
  for (int run = 0; run < 3; ++run) {
    average.Refill();
    largest.Refill();
    step();
    average.Verify();
    largest.Verify();
  }
  EXPECT_TRUE(step.captured());
}

}  // namespace
