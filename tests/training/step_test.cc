// Steps in both modes.

#include "tests/support/user_stream.h"
#include "tests/training/support.h"

namespace {

namespace rw = rankwise;
using testing::HasSubstr;

class Steps : public testing::Test {
 protected:
  void SetUp() override { rw::SetContext({.mode = rw::Mode::kGraph}); }
  void TearDown() override { rw::SetContext({.mode = rw::Mode::kPyNative}); }

  const rw::Communicator world_ = TheJob().world();
};

struct Training {
  std::vector<std::vector<float>> history;
  int bodies_run = 0;
};

// A step with every kind of call, whose state depends on all earlier steps.
Training Train(rw::Mode mode, rw::Stream stream) {
  rw::SetContext({.mode = mode});
  const rw::Communicator world = TheJob().world();
  const rw::Communicator twin = TheJob().NewGroup("twin", world.group().ranks());
  const rw::Tensor batch = rw::Tensor::Zeros({33}, rw::DType::kFloat32);
  const rw::Tensor state = rw::Range(0.0F, 33.0F, 1.0F);
  const rw::Tensor extra = rw::Tensor::Zeros({33}, rw::DType::kFloat32);
  rw::GradientBuckets buckets(world, {batch, state, extra},
                              {.bucket_bytes = 200, .op = rw::ReduceOp::kSum});
  rw::Tensor result;
  Training training;
  rw::Step step("train",
                [&](rw::Stream on) {
                  ++training.bodies_run;
                  const rw::Tensor flipped = rw::ReverseV2(state, {0}, {.stream = on});
                  twin.AllReduceAsync(flipped, {.op = rw::ReduceOp::kAverage, .stream = on}).Wait();
                  rw::Copy(flipped.Slice(0, 30), state.Slice(3, 33), on);
                  world.SendRecv(batch.Slice(0, 3), state.Slice(0, 3),
                                 {.from = (world.rank() + 1) % world.size(),
                                  .stream = on,
                                  .to = (world.rank() + world.size() - 1) % world.size()});
                  buckets.MarkUnused(2, on);
                  buckets.MarkReady(1, on);
                  buckets.MarkReady(0, on);
                  buckets.Finish(on);
                  result = rw::ReverseV2(state, {0}, {.stream = on});
                },
                {.stream = stream});
  for (int i = 0; i < 6; ++i) {
    rw::Copy(std::vector<float>(33, 0.1F * (i + 1) + world.rank()), batch);
    step();
    training.history.push_back(state.ToVector<float>());
    training.history.push_back(result.ToVector<float>());
  }
  EXPECT_EQ(step.captured(), mode == rw::Mode::kGraph && OnGpu());
  result = {};
  return training;
}

TEST_F(Steps, GiveTheSameBitsInBothModes) {
  const UserStream own(OnGpu());
  for (const rw::Stream stream : {rw::Stream(), rw::Stream(own)}) {
    const Training eager = Train(rw::Mode::kPyNative, stream);
    const Training graph = Train(rw::Mode::kGraph, stream);
    EXPECT_EQ(graph.history, eager.history);
    EXPECT_NE(eager.history[8], eager.history[10]);
    EXPECT_EQ(eager.bodies_run, 6);
    EXPECT_EQ(graph.bodies_run, OnGpu() ? 2 : 6);
  }
}

TEST_F(Steps, CountThemselvesAndFollowTheMode) {
  int runs = 0;
  rw::Step inner("inner", [&](rw::Stream) { ++runs; });
  rw::Step outer("outer", [&](rw::Stream) { inner(); }, {.warmup = 0});
  rw::SetStepNumber(10);
  outer();
  outer();
  EXPECT_EQ(runs, OnGpu() ? 1 : 2);
  runs = 0;
  outer.Reset();
  outer();
  rw::SetContext({.mode = rw::Mode::kPyNative});
  outer();
  EXPECT_EQ(runs, 2);
  EXPECT_EQ(rw::StepNumber(), 14);
  EXPECT_FALSE(outer.captured());
  EXPECT_THROW(rw::Step("empty", nullptr), rw::ValueError);
}

TEST_F(Steps, KeepTheTensorsThatTheirGraphUses) {
  const rw::Tensor output = rw::Tensor::Zeros({1000}, rw::DType::kInt32);
  rw::Tensor input = rw::Range(0, 1000, 1);
  rw::Step step("flip", [&](rw::Stream on) { rw::ReverseV2(input, {0}, output, {.stream = on}); },
                {.warmup = 0});
  step();
  if (OnGpu()) input = {};
  rw::Copy(std::vector<int>(1000), output);
  step();
  EXPECT_EQ(output.ToVector<int>()[0], 999);
}

TEST_F(Steps, ReplayMoreCallsThanTheCheckerHolds) {
  const rw::Tensor value = rw::Tensor::From({world_.rank()});
  rw::Step step("many",
                [&](rw::Stream on) {
                  for (int i = 0; i < 1100; ++i)
                    world_.AllReduce(value.Slice(0, i % 100 == 0 ? 1 : 0),
                                     {.op = rw::ReduceOp::kMax, .stream = on});
                },
                {.warmup = 0});
  step();
  rw::Copy(std::array{10 * world_.rank()}, value);
  step();
  world_.Synchronize();
  EXPECT_EQ(value.ToVector<int>()[0], 10 * (world_.size() - 1));
}

// On the CPU a step always runs, so all of these are fine there.
TEST_F(Steps, RefuseToCaptureWhatAReplayWouldFreeze) {
  const rw::Tensor tensor = rw::Tensor::Zeros({4}, rw::DType::kFloat32);
  rw::DistributedSampler sampler(world_, 100, 10);
  const auto expect = [](const std::string& reason, const std::function<void(rw::Stream)>& body) {
    rw::Step step("frozen", body, {.warmup = 0});
    EXPECT_THAT(ErrorOf<rw::RuntimeError>([&] { step(); }),
                HasSubstr(OnGpu() ? reason : "nothing was thrown"));
    EXPECT_FALSE(step.captured());
  };
  expect("needs a seed", [](rw::Stream on) { rw::Randperm(5, {.stream = on}); });
  expect("Randperm runs on the host",
         [](rw::Stream) { rw::Randperm(5, {.location = rw::Location::kCpu}); });
  expect("DistributedSampler runs on the host",
         [&](rw::Stream on) { sampler.Next({.stream = on}); });
  expect("Barrier at step_test.cc", [&](rw::Stream) { world_.Barrier(); });
  expect("pass it that stream", [&](rw::Stream) { world_.AllReduce(tensor); });
  expect("Copy is not on the stream",
         [&](rw::Stream) { rw::Copy(tensor.Slice(0, 2), tensor.Slice(2, 4)); });
  expect("Tensor::Zeros is not on the stream",
         [](rw::Stream) { rw::Tensor::Zeros({1}, rw::DType::kInt8); });
  const UserStream elsewhere(OnGpu());
  rw::Step inner("inner", [](rw::Stream) {}, {.stream = elsewhere});
  expect("step \"inner\" is not on the stream", [&](rw::Stream) { inner(); });
  expect("cannot wait", [&](rw::Stream on) { tensor.ToVector<float>(on); });
  expect("does not wait for all", [&](rw::Stream on) {
    world_.AllReduceAsync(tensor.Slice(0, world_.size() > 1 ? 4 : 2),
                          tensor.Slice(world_.size() > 1 ? 0 : 2, 4), {.stream = on});
  });
  world_.Synchronize();
  rw::GradientBuckets buckets(world_, {tensor.Slice(0, 2), tensor.Slice(2, 4)});
  expect("must hold every pass", [&](rw::Stream on) { buckets.MarkReady(0, on); });
  EXPECT_EQ(sampler.state().position, OnGpu() ? 0 : 10);
  if (OnGpu()) buckets.MarkReady(0);  // The failed capture has left no mark, and the job goes on.
  buckets.MarkUnused(1);
  buckets.Finish();
  world_.Synchronize();
}

TEST_F(Steps, DoNotReplayAnAverageWhileAccumulating) {
  const rw::Tensor gradient = rw::Tensor::Zeros({4}, rw::DType::kFloat32);
  rw::GradientBuckets buckets(world_, {gradient});
  rw::Step step("pass", [&](rw::Stream on) { buckets.MarkReady(0, on), buckets.Finish(on); });
  for (int i = 0; i < 3; ++i) step();
  buckets.set_accumulating(true);
  EXPECT_THAT(ErrorOf<rw::RuntimeError>([&] { step(); }),
              HasSubstr(OnGpu() ? "must hold every pass" : "nothing was thrown"));
  rw::Synchronize();
}

TEST_F(Steps, DoNotReplayOnAGroupThatIsGone) {
  const rw::Communicator group = TheJob().NewGroup("short-lived", world_.group().ranks());
  const rw::Tensor tensor = rw::Tensor::Zeros({4}, rw::DType::kFloat32);
  rw::Step step("sum", [&](rw::Stream on) { group.AllReduce(tensor, {.stream = on}); });
  for (int i = 0; i < 3; ++i) step();
  TheJob().DestroyGroup(group);
  EXPECT_THAT(ErrorOf<rw::RuntimeError>([&] { step(); }), HasSubstr("has been destroyed"));
}

}  // namespace
