// What waits for what on the GPU. A wait too many makes a test hang, and so time out.

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <random>

#include "tests/simulated_gpu/gate.h"
#include "tests/support/job_main.h"
#include "tests/support/user_stream.h"

namespace {

namespace rw = rankwise;
using testing::Each;

class GpuOrder : public testing::Test {
 protected:
  // NCCL connects at first use, which holds up the host.
  GpuOrder() {
    for (const rw::Communicator& group : {a_, b_}) {
      group.AllReduce(Ones());
      group.Broadcast(Ones(), {.root = 0});
      if (rank_ < 2) group.SendRecv(Ones(), Ones(), {.from = 1 - rank_, .to = 1 - rank_});
    }
    rw::Synchronize();
  }
  ~GpuOrder() override {
    rw::Synchronize();
    for (const rw::Communicator& group : {a_, b_}) TheJob().DestroyGroup(group);
  }

  static rw::Tensor Ones() { return rw::Tensor::From(std::vector<float>(64, 1)); }

  const rw::Communicator world_ = TheJob().world();
  const rw::Communicator a_ = TheJob().NewGroup("a", world_.group().ranks());
  const rw::Communicator b_ = TheJob().NewGroup("b", world_.group().ranks());
  const int rank_ = world_.rank();
  const float size_ = static_cast<float>(world_.size());
};

TEST_F(GpuOrder, GroupsRunSideBySide) {
  const rw::Tensor slow = Ones();
  const rw::Tensor quick = Ones();
  rw::Work early;
  if (rank_ == 0) early = a_.AllReduceAsync(slow);
  b_.AllReduce(quick);
  EXPECT_THAT(quick.ToVector<float>(), Each(size_));
  EXPECT_EQ(early.IsComplete(), rank_ != 0);
  world_.Barrier();
  if (rank_ != 0) a_.AllReduce(slow);
  early.Wait();
  EXPECT_THAT(slow.ToVector<float>(), Each(size_));
}

TEST_F(GpuOrder, AReceiveAndAnotherGroupsCollectiveRunSideBySide) {
  const rw::Tensor message = rw::Tensor::From(std::vector<float>(64, rank_ == 1 ? 5 : 0));
  const rw::Tensor sum = Ones();
  rw::Work receive;
  if (rank_ == 0) receive = a_.RecvAsync(message, {.peer = 1});
  b_.AllReduce(sum);
  if (rank_ == 1) a_.Send(message, {.peer = 0});
  receive.Wait();
  EXPECT_THAT(message.ToVector<float>(), Each(rank_ < 2 ? 5 : 0));
  EXPECT_THAT(sum.ToVector<float>(), Each(size_));
}

// NCCL buffers a small broadcast, so its root gets on before the others have made the call.
TEST_F(GpuOrder, ARootIsNotHeldForItsCheckAndGroupsRunSideBySideBehindIt) {
  const rw::Tensor news = rw::Tensor::From(std::vector<float>(64, rank_ == 0 ? 5 : 0));
  const rw::Tensor sum = Ones();
  if (rank_ == 0) a_.Broadcast(news, {.root = 0});
  b_.AllReduce(sum);
  ASSERT_EQ(cudaStreamSynchronize(nullptr), cudaSuccess);
  world_.Barrier();
  if (rank_ != 0) a_.Broadcast(news, {.root = 0});
  EXPECT_THAT(news.ToVector<float>(), Each(5));
  EXPECT_THAT(sum.ToVector<float>(), Each(size_));
}

TEST_F(GpuOrder, AKnownCallDoesNotHoldUpTheHost) {
  const rw::Tensor sum = Ones();
  if (rank_ == 0) a_.AllReduce(sum);
  world_.Barrier();
  if (rank_ != 0) a_.AllReduce(sum);
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);  // No thread of the program's helps the check.
  EXPECT_THAT(sum.ToVector<float>(), Each(size_));
}

TEST_F(GpuOrder, ChecksNeedNothingOfTheGpu) {
  const rw::Tensor sum = Ones();
  {
    const simulated_gpu::Gate gate(nullptr);
    for (const rw::Communicator& group : {a_, b_, a_}) group.AllReduce(sum, {});
    for (const rw::Communicator& group : {a_, b_}) group.Barrier();  // It follows their checks.
  }
  EXPECT_THAT(sum.ToVector<float>(), Each(size_ * size_ * size_));
}

// Each call goes to any group, on any stream, in either form, and uses the result of the one
// before.
TEST_F(GpuOrder, AChainOfCallsOverGroupsAndStreamsKeepsItsOrder) {
  const std::array<UserStream, 2> streams = {UserStream(true), UserStream(true)};
  std::mt19937 shared(3);
  std::mt19937 own(rank_);
  const rw::Tensor value = rw::Tensor::From(std::vector<uint32_t>(64, 1));
  rw::Synchronize();
  uint32_t expected = 1;
  rw::Stream stream = streams[0];
  for (int call = 0; call < 2500; ++call) {
    const rw::Communicator& group = shared() % 8 != 0 ? a_ : b_;
    const bool sums = shared() % 4 == 0 && call < 60;
    const rw::AllReduceOptions options = {.op = sums ? rw::ReduceOp::kSum : rw::ReduceOp::kMax,
                                          .stream = stream};
    if (own() % 2 == 0) {
      group.AllReduce(value, options);
    } else {
      stream = streams[own() % 2];
      group.AllReduceAsync(value, options).Wait(stream);
    }
    if (sums) expected *= world_.size();
  }
  EXPECT_THAT(value.ToVector<uint32_t>(stream), Each(expected));
}

TEST_F(GpuOrder, CallsThatShareMemoryKeepTheirOrderWithNoWait) {
  const rw::Tensor value = rw::Tensor::From(std::vector<uint32_t>(128, 1));
  const rw::Tensor copy = rw::Tensor::Zeros({64}, rw::DType::kUInt32);
  uint32_t expected = 1;
  for (int round = 0; round < 20; ++round) {
    a_.AllReduceAsync(value);
    b_.AllReduceAsync(value.Slice(64, 128), copy);  // It reads what the last writes, and the next.
    expected *= world_.size();
    if (round % 4 != 3) continue;
    a_.AllReduceAsync(value);
    expected *= world_.size();
    b_.Synchronize();
    EXPECT_THAT(copy.ToVector<uint32_t>(), Each(expected));
  }
}

TEST_F(GpuOrder, AWorkMayBeWaitedForOnTheOtherSideOfACapture) {
  const UserStream stream(true);
  const rw::Tensor sum = Ones();
  const rw::Work eager = a_.AllReduceAsync(sum);
  ASSERT_EQ(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal), cudaSuccess);
  eager.Wait(stream);
  const rw::Work captured = a_.AllReduceAsync(sum, {.stream = stream});
  captured.Wait();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream.get(), &graph), cudaSuccess);
  ASSERT_EQ(cudaGraphInstantiate(&executable, graph, 0), cudaSuccess);
  ASSERT_EQ(cudaGraphLaunch(executable, stream.get()), cudaSuccess);
  captured.Wait();
  EXPECT_THAT(sum.ToVector<float>(stream), Each(size_ * size_));
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
}

TEST_F(GpuOrder, AReplayedSumHasTheBitsOfAnEagerOne) {
  std::mt19937 random(rank_);
  std::vector<float> values(100'000);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  const rw::Tensor input = rw::Tensor::From(values);
  const rw::Tensor output = rw::Tensor::From(values);
  a_.AllReduce(input, output);
  const std::vector<float> eager = output.ToVector<float>();
  rw::SetContext({.mode = rw::Mode::kGraph});
  rw::Step step("sum", [&](rw::Stream stream) { a_.AllReduce(input, output, {.stream = stream}); });
  for (int i = 0; i < 4; ++i) step();
  EXPECT_TRUE(step.captured());
  EXPECT_TRUE(output.ToVector<float>() == eager);
  rw::SetContext({.mode = rw::Mode::kPyNative});
}

TEST_F(GpuOrder, RegisteredTensorsAndOtherMemoryGiveTheSameResults) {
  const int64_t part = 300'000;
  const rw::Shape shape = {part * world_.size()};
  // Ranks may mix a communication tensor with other memory, as long as it is not registered.
  const rw::Tensor mixed = rank_ == 0 ? a_.NewTensor(shape, rw::DType::kFloat32)
                                      : rw::Tensor::Empty(shape, rw::DType::kFloat32);
  for (const rw::Tensor& all : {a_.NewRegisteredTensor(shape, rw::DType::kFloat32), mixed}) {
    const rw::Tensor own = all.Slice(rank_ * part, (rank_ + 1) * part);
    rw::Copy(std::vector<float>(part, 1), own);
    a_.AllGather(all);
    a_.AllReduce(all);
    a_.ReduceScatter(all, own);
    EXPECT_THAT(own.ToVector<float>(), Each(size_ * size_));
  }
}

}  // namespace
