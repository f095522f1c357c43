// The simulated NCCL moves data between processes, and enforces NCCL's rules.

#include <gmock/gmock.h>
#include <mpi.h>
#include <nccl.h>

#include <cmath>
#include <numeric>
#include <thread>
#include <vector>

#include "tests/simulated_gpu/gate.h"
#include "tests/simulated_gpu/simulated_gpu.h"

#define OK(call) ASSERT_EQ(static_cast<int>(call), 0)

namespace simulated_gpu {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr std::chrono::milliseconds kPatience(30);

int rank = 0;
int ranks = 0;

template <class T>
T* Upload(const std::vector<T>& values) {
  void* data = nullptr;
  EXPECT_EQ(cudaMalloc(&data, values.size() * sizeof(T)), cudaSuccess);
  EXPECT_EQ(cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyDefault), 0);
  EXPECT_EQ(cudaStreamSynchronize(nullptr), cudaSuccess);
  return static_cast<T*>(data);
}

template <class T>
std::vector<T> Download(const T* data, size_t count) {
  std::vector<T> values(count);
  EXPECT_EQ(cudaMemcpy(values.data(), data, count * sizeof(T), cudaMemcpyDefault), cudaSuccess);
  return values;
}

ncclResult_t Init(ncclComm_t* comm, int blocking = 1) {
  ncclUniqueId id{};
  if (rank == 0) ncclGetUniqueId(&id);
  MPI_Bcast(&id, sizeof(id), MPI_BYTE, 0, MPI_COMM_WORLD);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocking;
  return ncclCommInitRankConfig(comm, ranks, id, rank, &config);
}

ncclResult_t AwaitChange(ncclComm_t comm, ncclResult_t from) {
  ncclResult_t state = from;
  while (ncclCommGetAsyncError(comm, &state) == ncclSuccess && state == from) {
    std::this_thread::yield();
  }
  return state;
}

bool Stuck(cudaStream_t stream) {
  std::this_thread::sleep_for(kPatience);
  const bool stuck = cudaStreamQuery(stream) == cudaErrorNotReady;
  MPI_Barrier(MPI_COMM_WORLD);
  return stuck;
}

class Nccl : public testing::Test {
 protected:
  void SetUp() override {
    OK(cudaSetDevice(rank));
    OK(cudaStreamCreate(&stream_));
    OK(Init(&comm_));
    one_ = Upload<int>({1, 1});
  }
  void TearDown() override {
    OK(ncclCommDestroy(comm_));
    EXPECT_EQ(CurrentUsage().communicators, 0);
  }

  ncclResult_t Sum(ncclComm_t comm, cudaStream_t stream, size_t count = 1) {
    return ncclAllReduce(one_, one_, count, ncclInt32, ncclSum, comm, stream);
  }

  ncclComm_t comm_ = nullptr;
  cudaStream_t stream_ = nullptr;
  int* one_ = nullptr;
};

TEST_F(Nccl, MovesData) {
  constexpr int kCount = 50001;  // More than a channel holds.
  std::vector<int> values(kCount * ranks);
  std::iota(values.begin(), values.end(), 0);
  int* all = Upload(values);
  int* mine = all + rank * kCount;
  OK(ncclReduceScatter(all, mine, kCount, ncclInt32, ncclSum, comm_, stream_));
  OK(ncclAllGather(mine, all, kCount, ncclInt32, comm_, stream_));
  OK(ncclReduce(all, all, values.size(), ncclInt32, ncclSum, 1, comm_, stream_));
  OK(ncclBroadcast(all, all, values.size(), ncclInt32, 1, comm_, stream_));
  OK(ncclAllReduce(all, all, values.size(), ncclInt32, ncclSum, comm_, stream_));
  for (int& value : values) value *= ranks * ranks * ranks;
  EXPECT_EQ(Download(all, values.size()), values);

  int* pair = Upload<int>({rank, -1});
  OK(ncclGroupStart());
  OK(ncclSend(pair, 1, ncclInt32, (rank + 1) % ranks, comm_, stream_));
  OK(ncclRecv(pair + 1, 1, ncclInt32, (rank + ranks - 1) % ranks, comm_, stream_));
  OK(ncclGroupEnd());
  EXPECT_THAT(Download(pair, 2), ElementsAre(rank, (rank + ranks - 1) % ranks));
}

TEST_F(Nccl, HasNcclsNumerics) {
  float* extreme = Upload<float>({rank == 0 ? NAN : 2.0F});
  OK(ncclAllReduce(extreme, extreme, 1, ncclFloat, ncclMax, comm_, stream_));
  EXPECT_THAT(Download(extreme, 1), Each(2.0F));

  uint8_t* bytes = Upload<uint8_t>({200});
  OK(ncclAllReduce(bytes, bytes, 1, ncclUint8, ncclAvg, comm_, stream_));
  EXPECT_THAT(Download(bytes, 1), Each(200 * ranks % 256 / ranks));

  // In bfloat16, 256 + 1 is 256. So the sum depends on where the ring starts.
  uint16_t* halves = Upload(std::vector<uint16_t>(ranks, rank == 0 ? 0x4380 : 0x3f80));
  OK(ncclAllReduce(halves, halves, ranks, ncclBfloat16, ncclSum, comm_, stream_));
  const std::vector<uint16_t> sums = Download(halves, ranks);
  EXPECT_EQ(sums[0], 0x4380);
  EXPECT_GT(sums[1], 0x4380);
}

TEST_F(Nccl, SendsToItselfWithinAGroup) {
  int* received = Upload<int>({0});
  OK(ncclGroupStart());
  OK(ncclSend(one_, 1, ncclInt32, rank, comm_, stream_));
  OK(ncclRecv(received, 1, ncclInt32, rank, comm_, stream_));
  OK(ncclGroupEnd());
  EXPECT_THAT(Download(received, 1), Each(1));
}

TEST_F(Nccl, OneBadCallDiscardsItsGroup) {
  OK(ncclGroupStart());
  OK(Sum(comm_, stream_));
  EXPECT_EQ(ncclSend(one_, 1, ncclNumTypes, 0, comm_, stream_), ncclInvalidArgument);
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
  EXPECT_EQ(ncclSend(one_, 1, ncclInt32, rank, comm_, stream_), ncclInvalidUsage);
  EXPECT_THAT(Download(one_, 1), Each(1));
}

TEST_F(Nccl, AMismatchCorruptsOrHangsUntilTheAbort) {
  OK(ncclAllReduce(one_, one_, 1, rank == 0 ? ncclUint32 : ncclInt32, ncclSum, comm_, stream_));
  EXPECT_THAT(Download(one_, 1), Each(testing::Ne(ranks)));
  OK(Sum(comm_, stream_, rank == 0 ? 2 : 1));
  EXPECT_TRUE(Stuck(stream_));
  OK(ncclCommAbort(std::exchange(comm_, nullptr)));
  OK(cudaStreamQuery(stream_));
}

// Two connected communicators, each with a stream of its own.
class TwoCommunicators : public Nccl {
 protected:
  void SetUp() override {
    Nccl::SetUp();
    OK(Init(&other_));
    OK(cudaStreamCreate(&other_stream_));
    OK(Sum(comm_, stream_));
    OK(cudaDeviceSynchronize());
    OK(Sum(other_, other_stream_));
    OK(cudaDeviceSynchronize());
  }
  void TearDown() override {
    OK(ncclGroupStart());
    OK(ncclCommAbort(comm_));
    OK(ncclCommAbort(other_));
    OK(ncclGroupEnd());
  }

  // Rank 0 launches on the two in one order, and the other ranks in the opposite one.
  void LaunchInOppositeOrders() {
    OK(rank == 0 ? Sum(comm_, stream_) : Sum(other_, other_stream_));
    OK(rank == 0 ? Sum(other_, other_stream_) : Sum(comm_, stream_));
  }

  ncclComm_t other_ = nullptr;
  cudaStream_t other_stream_ = nullptr;
};
using Unordered = TwoCommunicators;
using ImplicitOrder = TwoCommunicators;
using OldDriver = TwoCommunicators;
using OldNccl = TwoCommunicators;

TEST_F(Unordered, AKernelPassesOneThatHasNotStarted) {
  const Gate gate(stream_);
  OK(Sum(comm_, stream_));
  OK(Sum(other_, other_stream_));
  OK(cudaStreamSynchronize(other_stream_));
}

TEST_F(ImplicitOrder, AKernelWaitsForTheStartOfTheLast) {
  Gate gate(stream_);
  OK(Sum(comm_, stream_));
  OK(Sum(other_, other_stream_));
  EXPECT_TRUE(Stuck(other_stream_));
  gate.Open();
  OK(cudaDeviceSynchronize());
}

TEST_F(ImplicitOrder, KernelsRunSideBySide) {
  LaunchInOppositeOrders();
  OK(cudaDeviceSynchronize());
}

TEST_F(OldDriver, AKernelWaitsForTheEndOfTheLast) {
  LaunchInOppositeOrders();
  EXPECT_TRUE(Stuck(stream_));
}

TEST_F(OldNccl, UnorderedCommunicatorsCanDeadlock) {
  Gate gate(rank == 0 ? stream_ : other_stream_);
  OK(Sum(comm_, stream_));
  OK(Sum(other_, other_stream_));
  EXPECT_TRUE(Stuck(rank == 0 ? other_stream_ : stream_));
  gate.Open();
  EXPECT_TRUE(Stuck(stream_));
}

TEST_F(Nccl, AnotherSizeConnectsAgain) {
  constexpr size_t kLarge = 1 << 18;
  OK(Sum(comm_, stream_));
  one_ = Upload(std::vector<int>(kLarge, 1));
  const auto sum = [&] {
    cudaSetDevice(rank);
    return Sum(comm_, stream_, kLarge);
  };
  std::future<ncclResult_t> call =
      std::async(rank == 0 ? std::launch::async : std::launch::deferred, sum);
  EXPECT_NE(call.wait_for(kPatience), std::future_status::ready);
  MPI_Barrier(MPI_COMM_WORLD);
  OK(call.get());
  EXPECT_THAT(Download(one_, 1), Each(ranks));
}

TEST_F(Nccl, ASplitOrdersByKeyAndTakesAConfig) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.commName = "pair";
  config.minCTAs = 2;
  config.maxCTAs = 4;
  const int64_t splits = CurrentUsage().splits;
  ncclComm_t pair = comm_;
  OK(ncclCommSplit(comm_, rank == 0 ? NCCL_SPLIT_NOCOLOR : 7, -rank, &pair, &config));
  EXPECT_EQ(CurrentUsage().splits, splits + 1);
  ASSERT_EQ(pair == nullptr, rank == 0);
  if (rank == 0) return;
  EXPECT_THAT(CurrentUsage().live_communicators.back(),
              testing::FieldsAre(testing::_, "pair", ranks - 1, 2, 4));
  int* value = Upload<int>({rank});
  OK(ncclBroadcast(value, value, 1, ncclInt32, 0, pair, stream_));
  EXPECT_THAT(Download(value, 1), Each(ranks - 1));
  OK(ncclCommDestroy(pair));
}

TEST_F(Nccl, RegistrationsEndWithTheirCommunicator) {
  void* buffer = nullptr;
  void* registrations[2] = {};
  OK(ncclMemAlloc(&buffer, 64));
  for (void*& registration : registrations) OK(ncclCommRegister(comm_, buffer, 64, &registration));
  OK(ncclAllReduce(buffer, buffer, 16, ncclInt32, ncclSum, comm_, stream_));
  OK(ncclCommDeregister(comm_, registrations[0]));
  EXPECT_EQ(ncclCommDeregister(comm_, registrations[0]), ncclInvalidUsage);
  EXPECT_EQ(CurrentUsage().registrations, 1);
  OK(ncclCommDestroy(std::exchange(comm_, nullptr)));
  EXPECT_EQ(CurrentUsage().registrations, 0);
  EXPECT_EQ(CurrentUsage().nccl_bytes, 64);
  EXPECT_EQ(cudaFree(buffer), cudaErrorInvalidValue);
  OK(ncclMemFree(buffer));
  EXPECT_EQ(CurrentUsage().nccl_bytes, 0);
}

TEST_F(Nccl, ACapturedSumAddsInAnotherOrderIfNcclMayRegister) {
  float* input = Upload<float>(
      {rank == 0 ? 0x1p24F : 1.0F, rank == 0 ? 0x1p24F : 1.0F, rank == 0 ? 0x1p24F : 1.0F});
  float* output = Upload<float>({0, 0, 0});
  OK(ncclAllReduce(input, output, 3, ncclFloat, ncclSum, comm_, stream_));
  const std::vector<float> eager = Download(output, 3);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  OK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
  OK(ncclAllReduce(input, output, 3, ncclFloat, ncclSum, comm_, stream_));
  OK(cudaStreamEndCapture(stream_, &graph));
  OK(cudaGraphInstantiate(&executable, graph));
  OK(cudaGraphLaunch(executable, stream_));
  EXPECT_EQ(Download(output, 3) == eager, getenv("NCCL_GRAPH_REGISTER") != nullptr);
  OK(cudaGraphExecDestroy(executable));
  OK(cudaGraphDestroy(graph));
}

TEST_F(Nccl, AGraphReplaysAndHoldsUpTheAbort) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  OK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
  OK(Sum(comm_, stream_));
  OK(cudaStreamEndCapture(stream_, &graph));
  OK(cudaGraphInstantiate(&executable, graph));
  OK(cudaGraphDestroy(graph));
  for (int i = 0; i < 2; ++i) OK(cudaGraphLaunch(executable, stream_));
  EXPECT_THAT(Download(one_, 1), Each(ranks * ranks));
  std::future<ncclResult_t> abort = std::async(std::launch::async, [&] {
    cudaSetDevice(rank);
    return ncclCommAbort(std::exchange(comm_, nullptr));
  });
  EXPECT_EQ(abort.wait_for(kPatience), std::future_status::timeout);
  OK(cudaGraphExecDestroy(executable));
  OK(abort.get());
}

TEST_F(Nccl, NonBlockingCallsAreInProgress) {
  ncclComm_t comm = nullptr;
  EXPECT_EQ(Init(&comm, 0), ncclInProgress);
  OK(AwaitChange(comm, ncclInProgress));
  EXPECT_EQ(Sum(comm, stream_), ncclInProgress);
  OK(AwaitChange(comm, ncclInProgress));
  EXPECT_THAT(Download(one_, 1), Each(ranks));
  if (rank == 0) {  // Nobody sends, so this stays in progress.
    EXPECT_EQ(ncclRecv(one_, 1, ncclInt32, 1, comm, stream_), ncclInProgress);
    EXPECT_EQ(Sum(comm, stream_), ncclInvalidArgument);
  }
  OK(ncclCommAbort(comm));
}

TEST_F(Nccl, AnInjectedErrorIsAsynchronous) {
  SetFailures("ncclAllReduce:1:async");
  OK(Sum(comm_, stream_));
  EXPECT_EQ(AwaitChange(comm_, ncclSuccess), ncclRemoteError);
  OK(ncclCommAbort(std::exchange(comm_, nullptr)));
}

TEST_F(Nccl, KeepsManySmallCallsInOrder) {
  int* value = Upload<int>({0});
  for (int i = 0; i < 2000; ++i) {
    OK(cudaMemsetAsync(value, rank == i % ranks ? i % 100 : 0, 1, stream_));
    OK(ncclBroadcast(value, value, 1, ncclInt32, i % ranks, comm_, stream_));
    OK(ncclAllReduce(value, one_, 1, ncclInt32, ncclSum, comm_, stream_));
    ASSERT_THAT(Download(one_, 1), Each(i % 100 * ranks));
  }
}

TEST(Fabric, RefusesSeveralHostsUnlessMnnvlIsOff) {
  setenv("NCCL_HOSTID", std::to_string(rank).c_str(), 1);
  ncclComm_t comm = nullptr;
  EXPECT_EQ(Init(&comm), getenv("NCCL_MNNVL_ENABLE") == nullptr ? ncclSystemError : ncclSuccess);
  OK(ncclCommAbort(comm));
}

// The two below end the process, and CTest looks for the message.
using Misuse = Nccl;

TEST_F(Misuse, RegisteringOtherMemory) {
  void* registration = nullptr;
  OK(ncclCommRegister(comm_, one_, sizeof(int), &registration));
}

TEST_F(Misuse, RegisteringOnOneRank) {
  void* registration = nullptr;
  OK(ncclMemAlloc(reinterpret_cast<void**>(&one_), sizeof(int)));
  OK(rank == 0 ? ncclCommRegister(comm_, one_, sizeof(int), &registration) : ncclSuccess);
  OK(Sum(comm_, stream_));
  OK(cudaDeviceSynchronize());
}

TEST(OneGpu, IsRefusedWithOneHostId) {
  ncclComm_t comm = nullptr;
  EXPECT_EQ(Init(&comm), ncclInvalidUsage);
  EXPECT_THAT(ncclGetLastError(comm), testing::HasSubstr("Duplicate GPU"));
  OK(ncclCommAbort(comm));
  setenv("NCCL_HOSTID", std::to_string(rank).c_str(), 1);  // Too late.
  EXPECT_EQ(Init(&comm), ncclInvalidUsage);
  OK(ncclCommAbort(comm));
}

}  // namespace
}  // namespace simulated_gpu

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &simulated_gpu::rank);
  MPI_Comm_size(MPI_COMM_WORLD, &simulated_gpu::ranks);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
