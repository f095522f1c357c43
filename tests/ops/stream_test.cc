#include <cuda_runtime_api.h>

#include "rankwise/ops/randperm.h"
#include "rankwise/ops/range.h"
#include "rankwise/ops/reverse_v2.h"
#include "runtime/cuda/device.h"
#include "tests/ops/support.h"
#include "tests/simulated_gpu/gate.h"

namespace rankwise::test {
namespace {

using internal::gpu::Check;
using internal::gpu::OwnedStream;
using testing::ElementsAre;

class OpsOnStreams : public testing::Test {
 protected:
  void SetUp() override {
    if (TargetLocation() != Location::kGpu) GTEST_SKIP() << "the CPU has no streams";
    internal::gpu::Bind();
  }
};

// An op that waited for its stream, or for the device, would never return from here.
TEST_F(OpsOnStreams, OnlyEnqueueAndKeepTheStreamsOrder) {
  const OwnedStream owned;
  const Stream stream = owned;
  const Tensor memory = Tensor::Zeros({3, 1000}, DType::kInt32, {.stream = stream});
  const auto row = [&](int index) { return memory.Slice(index, index + 1).Reshape({1000}); };
  simulated_gpu::Gate gate(stream.handle());
  Range(0, 1000, 1, row(0), {.stream = stream});
  ReverseV2(row(0), {0}, row(1), {.stream = stream});
  Randperm(1000, row(2), {.stream = stream});
  gate.Open();
  std::vector<int> shuffled = row(2).ToVector<int>(stream);
  std::ranges::sort(shuffled, std::greater());
  EXPECT_EQ(shuffled, row(1).ToVector<int>(stream));
}

TEST_F(OpsOnStreams, WaitForAnInputThatAnotherStreamIsMaking) {
  const OwnedStream maker;
  const OwnedStream reader;
  const Tensor reversed = Tensor::Zeros({3}, DType::kInt32, {.stream = reader});
  const Tensor steps = Tensor::Zeros({3}, DType::kInt32, {.stream = maker});
  simulated_gpu::Gate gate(Stream(maker).handle());
  Range(1, 4, 1, steps, {.stream = maker});
  ReverseV2(steps, {0}, reversed, {.stream = reader});
  gate.Open();
  EXPECT_THAT(reversed.ToVector<int>(reader), ElementsAre(3, 2, 1));
}

TEST_F(OpsOnStreams, CanBeCapturedUnlessAReplayWouldBeWrong) {
  const OwnedStream owned;
  const Stream stream = owned;
  const Tensor order = Tensor::Zeros({500}, DType::kInt64, {.stream = stream});
  const Tensor reversed = Tensor::Zeros({500}, DType::kInt64, {.stream = stream});
  const Tensor size = Tensor::From({500}, {.stream = stream});

  Check(cudaStreamBeginCapture(stream.handle(), cudaStreamCaptureModeGlobal), "capturing");
  EXPECT_THAT([&] { Randperm(500, {.stream = stream}); }, Fails<RuntimeError>("needs a seed"));
  EXPECT_THAT([&] { Randperm(500, order, {.stream = stream}); },
              Fails<RuntimeError>("needs a seed"));
  EXPECT_THAT([&] { Range(0, size, 1, {.stream = stream}); }, Fails<RuntimeError>("plain value"));
  Randperm(500, order, {.seed = 4, .stream = stream});
  ReverseV2(order, {0}, reversed, {.stream = stream});
  Range(0, 500, 1, order, {.stream = stream});
  cudaGraph_t graph = nullptr;
  Check(cudaStreamEndCapture(stream.handle(), &graph), "ending the capture");
  EXPECT_THAT(reversed.ToVector<int64_t>(stream), testing::Each(0));

  cudaGraphExec_t replay = nullptr;
  Check(cudaGraphInstantiateWithFlags(&replay, graph, 0), "instantiating");
  Check(cudaGraphLaunch(replay, stream.handle()), "replaying");
  EXPECT_EQ(reversed.ToVector<int64_t>(stream),
            ReverseV2(Randperm(500, {.seed = 4}), {0}).ToVector<int64_t>());
  EXPECT_EQ(order.ToVector<int64_t>(stream).back(), 499);
  Check(cudaGraphExecDestroy(replay), "destroying the replay");
  Check(cudaGraphDestroy(graph), "destroying the graph");
}

}  // namespace
}  // namespace rankwise::test
