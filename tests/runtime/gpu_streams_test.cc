// GPU tensors on streams and in graphs, on a real GPU or the simulated one. Each test needs a
// process of its own.

#include <functional>
#include <thread>

#include "rankwise/context/error.h"
#include "tests/context/expect_error.h"
#include "tests/runtime/gpu_support.h"
#include "tests/simulated_gpu/gate.h"

namespace rankwise {
namespace {

using simulated_gpu::Gate;
using testing::ElementsAre;

cudaGraphExec_t Capture(cudaStream_t stream, const std::function<void()>& work) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  EXPECT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
  work();
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  EXPECT_EQ(cudaGraphInstantiate(&executable, graph, 0), cudaSuccess);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  return executable;
}

TEST(GpuTensor, CopiesInEveryDirection) {
  {
    const Tensor tensor = Tensor::Zeros({4}, DType::kInt32);
    EXPECT_EQ(tensor.location(), Location::kGpu);
    Copy(Small(), tensor.Slice(1, 3));
    EXPECT_THAT(tensor.ToVector<int>(), ElementsAre(0, 1, 2, 0));
    EXPECT_THAT(Tensor::Zeros({0}, DType::kInt32).ToVector<int>(), ElementsAre());
  }
  ExpectAllocations(0);
}

TEST(Streams, AUseWaitsForTheAllocation) {
  cudaStream_t home = NewStream();
  cudaStream_t other = NewStream();
  const Tensor target = Small(other);
  Gate gate(home);
  const Tensor late = Zeros(home);
  Copy(late, target, other);
  Linger();
  gate.Open();
  EXPECT_THAT(target.ToVector<int>(other), ElementsAre(0, 0));
}

TEST(Streams, TheFreeWaitsForAUseWithoutHoldingUpItsHome) {
  cudaStream_t other = NewStream();
  const Tensor target = Zeros(other);
  Gate gate(other);
  Copy(Small(), target, other);
  Synchronize();
  Linger();
  gate.Open();
  EXPECT_THAT(target.ToVector<int>(other), ElementsAre(1, 2));
}

TEST(Streams, ACopyToTheHostWaitsForUsesElsewhere) {
  cudaStream_t other = NewStream();
  const Tensor target = Zeros({});
  const Tensor source = Small();
  Gate gate(other);
  Copy(source, target, other);
  const std::jthread opener([&] {
    Linger();
    gate.Open();
  });
  EXPECT_THAT(target.ToVector<int>(), ElementsAre(1, 2));
}

TEST(Capture, ReplaysCopiesAndTemporaries) {
  cudaStream_t stream = NewStream();
  const Tensor source = Small();
  const Tensor target = Zeros({});
  cudaGraphExec_t graph = Capture(stream, [&] {
    Copy(Tensor::From(source, {.stream = stream}), target, stream);
    EXPECT_ERROR(RuntimeError, "being captured", Synchronize(stream));
  });
  for (const int value : {5, 6}) {
    Copy(std::vector{value, value}, source);
    ASSERT_EQ(cudaGraphLaunch(graph, nullptr), cudaSuccess);
    EXPECT_THAT(target.ToVector<int>(), ElementsAre(value, value));
  }
  ExpectAllocations(2);
}

TEST(Capture, DoesNotHideAnEarlierUse) {
  cudaStream_t stream = NewStream();
  Tensor source = Small();
  const Tensor target = Zeros(stream);
  Gate gate(stream);
  Copy(source, target, stream);
  Capture(stream, [&] { Copy(source, target, stream); });
  source = {};
  Linger();
  gate.Open();
  EXPECT_THAT(target.ToVector<int>(stream), ElementsAre(1, 2));
}

TEST(Capture, AFreeDuringItWaitsForEarlierWork) {
  cudaStream_t stream = NewStream();
  Tensor source = Small(stream);
  const Tensor target = Zeros(stream);
  Gate gate(stream);
  Copy(source, target, stream);
  Capture(stream, [&] { source = {}; });
  Linger();
  gate.Open();
  EXPECT_THAT(target.ToVector<int>(stream), ElementsAre(1, 2));
  ExpectAllocations(1);
}

TEST(Capture, OnABlockingStreamSurvivesAFreeOnTheDefaultOne) {
  cudaStream_t stream = NewStream(cudaStreamDefault);
  Tensor tensor = Small();
  Capture(stream, [&] { tensor = {}; });
  Synchronize(stream);
  ExpectAllocations(0);
}

}  // namespace
}  // namespace rankwise
