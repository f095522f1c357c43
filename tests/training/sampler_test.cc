#include "rankwise/parallel/training/sampler.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/context/expect_error.h"
#include "tests/support/job_main.h"

namespace rankwise {
namespace {

using testing::ElementsAre;
using Indices = std::vector<int64_t>;

static_assert(std::ranges::input_range<DistributedSampler::Epoch>);

Communicator World() { return TheJob().world(); }

Communicator Alone() {
  const int rank = TheJob().rank();
  return TheJob().NewGroup("alone" + std::to_string(rank), {rank});
}

// The global batch, put together from every member's share.
Indices Whole(const Communicator& group, const SampleBatch& batch) {
  EXPECT_LE(batch.indices.size(), (batch.global_size + group.size() - 1) / group.size());
  Indices whole(batch.global_size);
  std::vector<int> writers(batch.global_size);
  std::ranges::copy(batch.indices.ToVector<int64_t>(), whole.begin() + batch.offset);
  std::fill_n(writers.begin() + batch.offset, batch.indices.size(), 1);
  group.AllReduce(whole);
  group.AllReduce(writers);
  EXPECT_THAT(writers, testing::Each(1));
  return whole;
}

Indices FinishEpoch(const Communicator& group, DistributedSampler& sampler) {
  Indices order;
  for (const SampleBatch& batch : sampler.RestOfEpoch()) {
    std::ranges::copy(Whole(group, batch), std::back_inserter(order));
  }
  return order;
}

bool CoversAll(Indices order, int64_t items) {
  Indices all(items);
  std::iota(all.begin(), all.end(), 0);
  std::ranges::sort(order);
  return order == all;
}

TEST(Sampler, GivesAnyNumberOfRanksTheOrderThatOneGets) {
  std::mt19937 random(1);
  for (const int64_t items : {1, 2, 5, 64, 257, 1000}) {
    const auto batch_size = static_cast<int64_t>(1 + items / 8 + random() % (items + 2));
    DistributedSampler shared(World(), items, batch_size, {.seed = 3});
    DistributedSampler single(Alone(), items, 7, {.seed = 3});
    for (int epoch = 0; epoch < 2; ++epoch) {
      const Indices order = FinishEpoch(World(), shared);
      EXPECT_TRUE(CoversAll(order, items));
      EXPECT_EQ(order, FinishEpoch(Alone(), single));
    }
  }
}

TEST(Sampler, ReshufflesEachEpochWithoutBeingTold) {
  DistributedSampler sampler(World(), 100, 100, {.seed = 0});
  DistributedSampler next_seed(World(), 100, 100, {.seed = 1});
  const Indices first = Whole(World(), sampler.Next());
  const Indices second = Whole(World(), sampler.Next());
  EXPECT_EQ(sampler.epoch(), 2);
  EXPECT_NE(first, second);
  EXPECT_NE(second, Whole(World(), next_seed.Next()));  // As it would be with seed + epoch.
}

TEST(Sampler, KeepsOrDropsALastShortBatch) {
  for (const bool drop_last : {false, true}) {
    DistributedSampler sampler(World(), 9, 4, {.drop_last = drop_last, .shuffle = false});
    std::vector<Indices> batches;
    for (const SampleBatch& batch : sampler.RestOfEpoch()) {
      EXPECT_EQ(batch.epoch, 0);
      EXPECT_EQ(batch.step, std::ssize(batches));
      batches.push_back(Whole(World(), batch));
    }
    std::vector<Indices> expected = {{0, 1, 2, 3}, {4, 5, 6, 7}};
    if (!drop_last) expected.push_back({8});
    EXPECT_EQ(batches, expected);
    EXPECT_EQ(sampler.steps_per_epoch(), std::ssize(expected));
    EXPECT_EQ(sampler.Next().epoch, 1);
  }
}

TEST(Sampler, HasOneDefaultSeedForTheWholeJob) {
  DistributedSampler sampler(World(), 300, 64);
  EXPECT_TRUE(CoversAll(FinishEpoch(World(), sampler), 300));
  // The two data-parallel groups of a mesh must deal the same samples to tensor-parallel peers.
  const int peers = TheJob().size() % 2 == 0 ? 2 : 1;
  const Mesh mesh = TheJob().NewMesh({{"dp", TheJob().size() / peers}, {"tp", peers}});
  DistributedSampler part(mesh["dp"], 300, 64);
  EXPECT_EQ(part.state().seed, sampler.state().seed);
  EXPECT_THAT(
      AllGatherValues(mesh["tp"], part.Next().indices.ToVector<int64_t>().front()),
      testing::Each(
          DistributedSampler(mesh["dp"], 300, 64).Next().indices.ToVector<int64_t>().front()));
}

TEST(Sampler, ResumesOnOtherRanksAndBatchSizesWithNothingRepeatedOrLost) {
  DistributedSampler first(World(), 500, 48);
  FinishEpoch(World(), first);
  Indices order;
  for (const SampleBatch& batch : first.RestOfEpoch()) {
    std::ranges::copy(Whole(World(), batch), std::back_inserter(order));
    if (batch.step == 2) break;
  }
  DistributedSampler second(Alone(), 500, 35);
  second.Restore(SamplerState::FromJson(first.state().ToJson()));
  const Indices rest = FinishEpoch(Alone(), second);
  EXPECT_EQ(rest, FinishEpoch(World(), first));
  order.insert(order.end(), rest.begin(), rest.end());
  EXPECT_TRUE(CoversAll(order, 500));
  EXPECT_EQ(second.state(), first.state());
}

TEST(Sampler, ResumesWithTheNextEpochIfNoBatchIsLeft) {
  DistributedSampler sampler(World(), 10, 4, {.drop_last = true});
  sampler.Restore({.epoch = 5, .items = 10, .position = 7});
  EXPECT_EQ(sampler.state(), (SamplerState{.epoch = 6, .items = 10}));
}

// Users' checkpoints hold text like this, and depend on the indices that follow it.
TEST(Sampler, ReadsAStateOfVersionOneInAnEpochOfTenBillion) {
  const std::string saved = R"({"epoch":3,"items":10000000000,"position":9999999996,)"
                            R"("seed":18446744073709551615,"shuffle":true,"version":1})";
  DistributedSampler sampler(World(), 10'000'000'000, 4096);
  sampler.Restore(SamplerState::FromJson(" " + saved + "\r\n"));
  EXPECT_EQ(sampler.state().ToJson(), saved);
  EXPECT_THAT(Whole(World(), sampler.Next()),
              ElementsAre(5548614896, 1599062634, 9597700955, 5223322877));
  EXPECT_EQ(sampler.Next().global_size, 4096);
}

TEST(Sampler, PutsIndicesWhereAndHowItIsAsked) {
  DistributedSampler sampler(World(), 50, 10);
  EXPECT_EQ(sampler.Next().indices.location(), TheJob().location());
  const Tensor indices = sampler.Next({.dtype = DType::kInt32, .location = Location::kCpu}).indices;
  EXPECT_EQ(indices.location(), Location::kCpu);
  EXPECT_EQ(indices.dtype(), DType::kInt32);
  EXPECT_ERROR(TypeError, "not float32", sampler.Next({.dtype = DType::kFloat32}));
  EXPECT_EQ(sampler.state().position, 20);
  DistributedSampler huge(World(), int64_t{1} << 32, 10);
  EXPECT_ERROR(ValueError, "too many for int32", huge.Next({.dtype = DType::kInt32}));
}

TEST(Sampler, RefusesBadSizesAndStates) {
  EXPECT_ERROR(ValueError, "items, not 0", DistributedSampler(World(), 0, 4));
  EXPECT_ERROR(ValueError, "2^62", DistributedSampler(World(), INT64_MAX, 4));
  EXPECT_ERROR(ValueError, "must be positive", DistributedSampler(World(), 4, 0));
  EXPECT_ERROR(ValueError, "no batch of 4", DistributedSampler(World(), 3, 4, {.drop_last = true}));

  DistributedSampler sampler(World(), 10, 4, {.seed = 0});
  EXPECT_ERROR(ValueError, "items = 11", sampler.Restore({.items = 11}));
  EXPECT_ERROR(ValueError, "seed = 1", sampler.Restore({.items = 10, .seed = 1}));
  EXPECT_ERROR(ValueError, "shuffle = false", sampler.Restore({.items = 10, .shuffle = false}));
  EXPECT_ERROR(ValueError, "position 11", sampler.Restore({.items = 10, .position = 11}));
  EXPECT_ERROR(ValueError, "epoch -1", sampler.Restore({.epoch = -1, .items = 10}));
  EXPECT_EQ(sampler.state(), SamplerState{.items = 10});
}

TEST(SamplerState, RefusesDamagedText) {
  const auto edited = [](const std::string& from, const std::string& to) {
    std::string text = SamplerState{.epoch = 2, .items = 10, .seed = 7}.ToJson();
    return SamplerState::FromJson(text.replace(text.find(from), from.size(), to));
  };
  EXPECT_ERROR(ValueError, "JSON object", SamplerState::FromJson(""));
  EXPECT_ERROR(ValueError, "JSON object", edited("}", ""));
  EXPECT_ERROR(ValueError, "has version 2", edited(R"("version":1)", R"("version":2)"));
  EXPECT_ERROR(ValueError, R"("position")", edited("position", "place"));
  EXPECT_ERROR(ValueError, R"("seed")", edited(":7", ":7e18"));
  EXPECT_ERROR(ValueError, R"("epoch")", edited(":2", ":-2"));
  EXPECT_ERROR(ValueError, R"("shuffle")", edited("true", "1"));
}

// Run on two ranks or more.
TEST(SamplerMismatch, TellsEveryRankWhoDiffersAndHow) {
  const bool odd = TheJob().rank() == 1;
  EXPECT_ERROR(MismatchError, "8 on rank 1",
               DistributedSampler(World(), 10, 4, {.seed = odd ? 8 : 7}));
  EXPECT_ERROR(MismatchError, "items: 0 on rank 1", DistributedSampler(World(), odd ? 0 : 10, 4));
  EXPECT_ERROR(MismatchError, "global_batch_size", DistributedSampler(World(), 10, odd ? 5 : 4));
  EXPECT_ERROR(MismatchError, "true on rank 1",
               DistributedSampler(World(), 10, 4, {.drop_last = odd}));
  EXPECT_ERROR(MismatchError,
               "sampler_test.cc:", DistributedSampler(World(), 10, 4, {.shuffle = odd}));
  SamplerOptions options;
  if (odd) options.seed = 0;
  EXPECT_ERROR(MismatchError, "whether a seed", DistributedSampler(World(), 10, 4, options));
  DistributedSampler sampler(World(), 10, 4);
  EXPECT_ERROR(MismatchError, "saved position",
               sampler.Restore({.items = 10, .position = odd ? 4 : 8}));
}

}  // namespace
}  // namespace rankwise
