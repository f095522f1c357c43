// Gradient buckets, replicas, and the collectives for values.

#include <rapidcheck.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "runtime/visit_dtype.h"
#include "tests/support/user_stream.h"
#include "tests/training/support.h"

namespace {

namespace rw = rankwise;
using rw::DType;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

rw::Communicator World() { return TheJob().world(); }
int Rank() { return TheJob().rank(); }
int Size() { return TheJob().size(); }

void Store(const std::vector<float>& values, const rw::TensorView& view, rw::Stream stream = {}) {
  rw::internal::VisitDType(view.dtype(), [&]<class T>(T) {
    if constexpr (!std::integral<T>)
      rw::Copy(std::vector<T>(values.begin(), values.end()), view, stream);
  });
}

std::vector<float> Read(const rw::TensorView& view, rw::Stream stream = {}) {
  return rw::internal::VisitDType(view.dtype(), [&]<class T>(T) {
    const std::vector<T> values = view.ToVector<T>(stream);
    return std::vector<float>(values.begin(), values.end());
  });
}

rw::Tensor Filled(int64_t size, float value) {
  return rw::Tensor::From(std::vector<float>(size, value));
}

// Multiples of the number of ranks, so that every average is exact in every dtype.
float ValueOf(int rank, int gradient, int64_t element, int round) {
  return static_cast<float>(Size() * ((rank + 2 * gradient + element + round) % 5));
}

// Gradients of mixed dtypes and sizes, some of them unaligned, neighbours or on the host. Each rank
// marks them in an order of its own, on two streams, and leaves some out.
bool AveragesARandomModel(uint32_t seed) {
  std::mt19937 shared(seed);
  std::mt19937 own(seed + 1 + Rank());
  const rw::Tensor flat = rw::Tensor::Zeros({40'000}, DType::kFloat32);
  std::vector<rw::Tensor> gradients(shared() % 12);
  for (int64_t taken = 0; rw::Tensor & gradient : gradients) {
    constexpr DType kTypes[] = {DType::kFloat32, DType::kFloat16, DType::kBFloat16,
                                DType::kFloat64};
    const int64_t size = shared() % 4 == 0 ? shared() % 3000 : shared() % 12;
    if (shared() % 2 == 0) {
      gradient = flat.Slice(taken, taken + size);
      taken += size + Rank() % 2;
      continue;
    }
    const rw::Location location = shared() % 5 == 0 ? rw::Location::kCpu : TheJob().location();
    gradient = rw::Tensor::Empty({size + 1}, kTypes[shared() % 4], {.location = location})
                   .Slice(1, size + 1);
  }
  rw::GradientBuckets buckets(
      World(), {gradients.begin(), gradients.end()},
      {.bucket_bytes = int64_t{1} << shared() % 16, .unmarked_is_unused = true});
  const UserStream streams[] = {UserStream(OnGpu()), UserStream(OnGpu())};
  bool right = true;
  for (int round = 0; round < 2; ++round) {
    std::vector<uint32_t> idle_ranks(gradients.size());
    for (uint32_t& mask : idle_ranks) mask = shared() % 3 == 0 ? shared() : 0;
    std::vector<int> order(gradients.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, own);
    for (const int index : order) {
      std::vector<float> values(gradients[index].size());
      for (int i = 0; i < std::ssize(values); ++i) values[i] = ValueOf(Rank(), index, i, round);
      Store(values, gradients[index]);
    }
    for (const int index : order) {
      const rw::Stream stream = streams[own() % 2];
      if ((idle_ranks[index] >> Rank() & 1) == 0) {
        buckets.MarkReady(index, stream);
      } else if (own() % 2 == 0) {
        buckets.MarkUnused(index, stream);
      }
    }
    buckets.Finish(streams[0]);
    for (const int index : order) {
      std::vector<float> expected(gradients[index].size());
      for (int i = 0; i < std::ssize(expected); ++i) {
        for (int rank = 0; rank < Size(); ++rank) {
          if ((idle_ranks[index] >> rank & 1) == 0)
            expected[i] += ValueOf(rank, index, i, round) / Size();
        }
      }
      right &= Read(gradients[index], streams[0]) == expected;
    }
  }
  return rw::AllReduceValue(World(), right, rw::ReduceOp::kMin);  // So that all ranks shrink alike.
}

TEST(Buckets, AverageAnyModelInAnyOrder) {
  EXPECT_TRUE(rc::check([] {
    const uint32_t seed =
        rw::BroadcastValue(World(), *rc::gen::noShrink(rc::gen::arbitrary<uint32_t>()), 0);
    RC_ASSERT(AveragesARandomModel(seed));
  }));
}

TEST(Buckets, StartWhileThePassGoesOnButNeverOutOfOrder) {
  const std::vector gradients = {Filled(4, 1), Filled(4, 2), Filled(4, 3), Filled(4, 4),
                                 Filled(99, 5)};
  rw::GradientBuckets buckets(World(), {gradients.begin(), gradients.end()},
                              {.bucket_bytes = 32, .op = rw::ReduceOp::kSum});
  EXPECT_EQ(buckets.bucket_count(), 3);
  std::vector<int> started;
  for (const int index : {4, 3, 0, 1, 2}) {
    buckets.MarkReady(index);
    started.push_back(buckets.buckets_started());
  }
  EXPECT_THAT(started, ElementsAre(1, 1, 1, 1, OnGpu() ? 3 : 2));
  buckets.Finish();
  for (int index = 0; index < 5; ++index)
    EXPECT_THAT(Read(gradients[index]), Each((index + 1) * Size()));
}

TEST(Buckets, AccumulateWithoutSending) {
  const std::vector gradients = {Filled(3, Size()), Filled(3, 2 * Size()), Filled(3, 77)};
  rw::GradientBuckets buckets(World(), {gradients.begin(), gradients.end()},
                              {.unmarked_is_unused = true});
  buckets.set_accumulating(true);
  for (int pass = 0; pass <= Rank(); ++pass) {  // Ranks need not even agree on the number.
    buckets.MarkReady(0);
    if (Rank() == 0) buckets.MarkReady(1);
    EXPECT_THAT(ErrorOf<rw::RuntimeError>([&] { buckets.set_accumulating(false); }),
                HasSubstr("between passes"));
    buckets.Finish();
  }
  EXPECT_THAT(Read(gradients[2]), Each(77));
  buckets.set_accumulating(false);
  buckets.MarkReady(0);
  buckets.Finish();
  EXPECT_THAT(Read(gradients[0]), Each(Size()));
  EXPECT_THAT(Read(gradients[1]), Each(2));
  EXPECT_THAT(Read(gradients[2]), Each(0));
  buckets.Finish();  // The earlier round's marks are forgotten.
  EXPECT_THAT(Read(gradients[1]), Each(0));
}

TEST(Buckets, NameAGradientThatGotNoMarkAndKeepIt) {
  const std::vector gradients = {Filled(3, 1), Filled(3, 77), Filled(3, 5)};
  rw::GradientBuckets buckets(World(), {gradients.begin(), gradients.end()});
  buckets.MarkReady(0);
  buckets.MarkUnused(2);
  EXPECT_THAT(ErrorOf<rw::RuntimeError>([&] { buckets.Finish(); }),
              AllOf(HasSubstr("gradient 1"), HasSubstr("got no mark"), HasSubstr("MarkUnused")));
  buckets.MarkReady(1);
  buckets.Finish();
  EXPECT_THAT(Read(gradients[1]), Each(77));
  EXPECT_THAT(Read(gradients[2]), Each(0));
}

// The ranks have started different numbers of buckets when they make a call of a bucket's size.
// With NCCL's one order of calls that is a mismatch, which tests/faults covers.
TEST(Buckets, LetOtherCallsPassBetweenTheMarks) {
  const std::vector gradients = {Filled(4, 1), Filled(4, 2), Filled(4, 3)};
  rw::GradientBuckets buckets(World(), {gradients.begin(), gradients.end()},
                              {.bucket_bytes = 16, .op = rw::ReduceOp::kSum});
  const int early = OnGpu() ? 1 : (Rank() + 1) % 3;
  for (int i = 0; i < early; ++i) buckets.MarkReady(2 - i);
  const rw::Tensor loss = Filled(4, 100);
  World().AllReduce(loss);
  for (int i = early; i < 3; ++i) buckets.MarkReady(2 - i);
  buckets.Finish();
  EXPECT_THAT(Read(loss), Each(100 * Size()));
  for (int i = 0; i < 3; ++i) EXPECT_THAT(Read(gradients[i]), Each((i + 1) * Size()));
}

TEST(Buckets, RefuseMisuse) {
  const rw::Tensor floats = Filled(8, 1);
  const auto make = [](const std::vector<rw::TensorView>& gradients,
                       rw::BucketOptions options = {}) {
    return [=] { rw::GradientBuckets(World(), gradients, options); };
  };
  std::vector<int> integers(3);
  EXPECT_THAT(ErrorOf<rw::TypeError>(make({floats, integers})),
              HasSubstr("gradient 1 holds int32"));
  EXPECT_THAT(ErrorOf<rw::ValueError>(make({floats, floats.Slice(7, 8)})),
              HasSubstr("0 and 1 overlap"));
  EXPECT_THAT(ErrorOf<rw::ValueError>(make({floats}, {.bucket_bytes = 0})), HasSubstr("positive"));
  EXPECT_THAT(ErrorOf<rw::ValueError>(make({floats}, {.op = rw::ReduceOp::kMax})),
              HasSubstr("not max"));
  if (Size() > 1) {
    EXPECT_THAT(ErrorOf<rw::MismatchError>(make({floats.Slice(0, Rank() == 1 ? 7 : 8)})),
                HasSubstr("rank 1: gradient 0 is float32[7]"));
    EXPECT_THAT(
        ErrorOf<rw::MismatchError>(make(std::vector<rw::TensorView>(Rank() == 1 ? 0 : 1, floats))),
        HasSubstr("rank 1: the list has ended"));
  }
  rw::GradientBuckets buckets(World(), {floats});
  EXPECT_THAT(ErrorOf<rw::ValueError>([&] { buckets.MarkReady(1); }), HasSubstr("none at 1"));
  buckets.MarkReady(0);
  EXPECT_THAT(ErrorOf<rw::RuntimeError>([&] { buckets.MarkReady(0); }), HasSubstr("marked twice"));
  buckets.Finish();
  EXPECT_THAT(Read(floats), Each(1));
}

TEST(Replicas, TakeTheRootsValuesWhereverTheyAre) {
  const rw::Tensor weights = Filled(5000, Rank());
  std::vector<int16_t> counts(3, Rank());
  rw::BroadcastParameters(World(), {weights, counts, weights, {}}, {.root = Size() - 1});
  EXPECT_THAT(Read(weights), Each(Size() - 1));
  EXPECT_THAT(counts, Each(Size() - 1));
  rw::CheckReplicas(World(), {weights, counts});
}

TEST(Replicas, DifferByAnyOneBitButNotByAlignment) {
  std::vector<uint8_t> bytes(20'003);
  std::iota(bytes.begin(), bytes.end(), 0);
  const int64_t size = std::ssize(bytes);
  const rw::Tensor tensor =
      rw::Tensor::Empty({size + 8}, DType::kUInt8).Slice(Rank(), Rank() + size);
  const auto check = [&](const std::vector<uint8_t>& values) {
    rw::Copy(Rank() == 1 ? values : bytes, tensor);
    return ErrorOf<rw::MismatchError>([&] { rw::CheckReplicas(World(), {bytes, tensor}); });
  };
  EXPECT_EQ(check(bytes), "nothing was thrown");
  if (Size() == 1) return;
  for (const int64_t position : {int64_t{0}, int64_t{9999}, size - 1}) {
    std::vector<uint8_t> changed = bytes;
    changed[position] ^= 0x80;
    EXPECT_THAT(check(changed), AllOf(HasSubstr("\n  rank 1: tensor 1 is uint8[20003]"),
                                      HasSubstr("training_test.cc:")));
  }
  std::vector<uint8_t> swapped = bytes;
  std::swap_ranges(swapped.begin(), swapped.begin() + 8, swapped.begin() + 8);
  EXPECT_THAT(check(swapped), HasSubstr("rank 1: tensor 1"));
}

TEST(Values, TravelWhateverTheirType) {
  EXPECT_EQ(rw::AllReduceValue(World(), Rank() + 1), Size() * (Size() + 1) / 2);
  EXPECT_EQ(rw::AllReduceValue(World(), 0.5 * Rank(), rw::ReduceOp::kMax), 0.5 * (Size() - 1));
  struct Progress {
    int step;
    double loss;
  };
  EXPECT_EQ(rw::BroadcastValue(World(), Progress{Rank(), 1.0 + Rank()}, Size() - 1).loss, Size());
  EXPECT_EQ(rw::AllGatherValues(World(), Progress{Rank(), 0}).back().step, Size() - 1);
  const std::vector<bool> flags = rw::AllGatherValues(World(), Rank() == 0);
  EXPECT_TRUE(flags[0] && std::ranges::count(flags, true) == 1);
  static_assert(!rw::PlainValue<const char*> && !rw::PlainValue<std::string_view> &&
                !rw::PlainValue<std::string>);
}

TEST(Values, StringsKeepTheirBytesAndLengths) {
  const auto text_of = [](int rank) {
    return std::string(rank * 30'000, '\0') + (rank == 0 ? "" : "\"é\xff");
  };
  const std::vector<std::string> texts = rw::AllGatherStrings(World(), text_of(Rank()));
  ASSERT_EQ(std::ssize(texts), Size());
  for (int rank = 0; rank < Size(); ++rank) {
    EXPECT_TRUE(texts[rank] == text_of(rank));
    EXPECT_TRUE(rw::BroadcastString(World(), text_of(Rank()), rank) == text_of(rank));
  }
}

}  // namespace
