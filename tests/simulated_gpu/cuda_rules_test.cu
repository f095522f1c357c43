// The simulated CUDA runtime enforces CUDA's rules.

#include <gmock/gmock.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "tests/simulated_gpu/gate.h"
#include "tests/simulated_gpu/simulated_gpu.h"

#define OK(call) ASSERT_EQ(call, cudaSuccess)

namespace simulated_gpu {
namespace {

__global__ void Number(int* values, int count, int* next) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) values[index] = atomicAdd(next, 1);
}

__global__ void Store(int* address) { *address = 1; }

__global__ void AwaitFlag(int* flag) {
  while (std::atomic_ref(*flag).load() == 0) __nanosleep(200);
}

template <class Kernel, class... Arguments>
cudaError_t Launch(Kernel kernel, dim3 grid, dim3 block, cudaStream_t stream,
                   Arguments... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = block;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

class Cuda : public testing::Test {
 protected:
  static constexpr int kCount = 1000;
  static constexpr size_t kBytes = kCount * sizeof(int);

  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    OK(cudaStreamCreateWithFlags(&a_, cudaStreamNonBlocking));
    OK(cudaStreamCreateWithFlags(&b_, cudaStreamNonBlocking));
    OK(cudaEventCreate(&event_));
    OK(cudaMalloc(&values_, kBytes));
  }

  int First(cudaStream_t stream) {
    int value = 0;
    EXPECT_EQ(cudaMemcpyAsync(&value, values_, sizeof(int), cudaMemcpyDefault, stream),
              cudaSuccess);
    return value;
  }

  void StoreAndWait(int* address) {
    Launch(Store, 1, 1, a_, address);
    cudaDeviceSynchronize();
  }

  cudaStream_t a_ = nullptr;
  cudaStream_t b_ = nullptr;
  cudaEvent_t event_ = nullptr;
  cudaGraph_t graph_ = nullptr;
  int* values_ = nullptr;
};

TEST_F(Cuda, OnlyAnEventOrdersTwoStreams) {
  Gate gate(a_);
  OK(Launch(Store, 1, 1, a_, values_));
  OK(cudaEventRecord(event_, a_));
  EXPECT_EQ(First(b_), static_cast<int>(0xcdcdcdcd));
  OK(cudaStreamWaitEvent(b_, event_));
  EXPECT_EQ(cudaStreamQuery(b_), cudaErrorNotReady);
  gate.Open();
  EXPECT_EQ(First(b_), 1);
}

TEST_F(Cuda, AWaitingKernelHoldsUpItsOwnStreamOnly) {
  int* flag = nullptr;
  OK(cudaHostAlloc(&flag, sizeof(int), cudaHostAllocPortable | cudaHostAllocMapped));
  *flag = 0;
  OK(Launch(AwaitFlag, 1, 1, a_, flag));
  OK(Launch(Store, 1, 1, b_, values_));
  EXPECT_EQ(First(b_), 1);
  EXPECT_EQ(cudaStreamQuery(a_), cudaErrorNotReady);
  std::atomic_ref(*flag).store(1);
  OK(cudaStreamSynchronize(a_));
}

TEST_F(Cuda, ClearingLeavesTheNeighboursOfWholePagesAlone) {
  constexpr size_t kSize = 20000;
  char* bytes = nullptr;
  OK(cudaHostAlloc(&bytes, kSize, cudaHostAllocDefault));
  OK(cudaMemset(bytes + 1, 0, kSize - 2));
  EXPECT_EQ(std::count(bytes + 1, bytes + kSize - 1, 0), kSize - 2);
  EXPECT_NE(bytes[0], 0);
  EXPECT_NE(bytes[kSize - 1], 0);
}

TEST_F(Cuda, AStreamKeepsItsPriorityWithinTheRange) {
  int priority = 0;
  OK(cudaStreamCreateWithPriority(&a_, cudaStreamNonBlocking, -100));
  OK(cudaStreamGetPriority(a_, &priority));
  EXPECT_EQ(priority, -5);
}

TEST_F(Cuda, ThePeakOutlastsAFree) {
  ResetPeak();
  const int64_t before = CurrentUsage().device_bytes;
  void* more = nullptr;
  OK(cudaMalloc(&more, 100));
  OK(cudaFree(more));
  EXPECT_EQ(CurrentUsage().device_bytes, before);
  EXPECT_EQ(CurrentUsage().peak_device_bytes, before + 100);
}

TEST_F(Cuda, AMissingWaitGivesWrongAnswers) {
  int stale = 0;
  for (int trial = 0; trial < 300; ++trial) {
    OK(cudaMemsetAsync(values_, 0, kBytes, a_));
    OK(cudaStreamSynchronize(a_));
    OK(Launch(Store, 1, 1, a_, values_));
    stale += First(b_) == 0;
  }
  EXPECT_GT(stale, 0);
}

TEST_F(Cuda, TheLegacyStreamWaitsForBlockingStreamsOnly) {
  const Gate ignored(a_);
  OK(cudaStreamSynchronize(nullptr));
  const Gate heeded(cudaStreamPerThread);
  OK(cudaEventRecord(event_, nullptr));
  EXPECT_EQ(cudaEventQuery(event_), cudaErrorNotReady);
}

TEST_F(Cuda, ThreadsRunOnceEachInShuffledOrder) {
  int* next = nullptr;
  OK(cudaMalloc(&next, sizeof(int)));
  OK(cudaMemset(next, 0, sizeof(int)));
  OK(Launch(Number, 16, 64, nullptr, values_, kCount, next));
  std::vector<int> order(kCount);
  OK(cudaMemcpy(order.data(), values_, kBytes, cudaMemcpyDeviceToHost));
  EXPECT_FALSE(std::ranges::is_sorted(order));
  std::ranges::sort(order);
  for (int i = 0; i < kCount; ++i) ASSERT_EQ(order[i], i);
}

TEST_F(Cuda, LaunchLimitsHold) {
  EXPECT_EQ(Launch(Store, 0, 1, a_, values_), cudaErrorInvalidConfiguration);
  EXPECT_EQ(Launch(Store, {1, 65536}, 1, a_, values_), cudaErrorInvalidConfiguration);
  EXPECT_EQ(Launch(Store, 1, {32, 33}, a_, values_), cudaErrorInvalidConfiguration);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidConfiguration);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(Cuda, BadAccessesAbort) {
  EXPECT_DEATH(StoreAndWait(values_ + kCount), "past an allocation of 4000 bytes");
  EXPECT_DEATH(StoreAndWait(values_ - 1), "before an allocation");
  EXPECT_DEATH(StoreAndWait(values_ + 1024), "a kernel touched memory");
  EXPECT_DEATH(StoreAndWait(reinterpret_cast<int*>(reinterpret_cast<char*>(values_) + 2)),
               "misaligned");
  EXPECT_DEATH(cudaMemset(values_, 0, kBytes + 1), "out of bounds");
  int host = 0;
  EXPECT_DEATH(cudaMemset(&host, 0, 1), "not device memory");
  EXPECT_DEATH(cudaMemcpy(&host, values_, 4, cudaMemcpyHostToDevice), "direction");
}

TEST_F(Cuda, HostCodeCannotReadDeviceMemory) {
  const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  if (key < 0) GTEST_SKIP() << "this processor has no memory protection keys";
  EXPECT_DEATH(exit(*values_), "host code touched device memory");
}

TEST_F(Cuda, AnEarlyFreeAborts) {
  const auto free_on_another_stream = [&] {
    Gate gate(a_);
    Launch(Store, 1, 1, a_, values_);
    cudaFreeAsync(values_, b_);
    cudaStreamSynchronize(b_);
    gate.Open();
    cudaDeviceSynchronize();
  };
  EXPECT_DEATH(free_on_another_stream(), "freed");
}

TEST_F(Cuda, ASecondGpuAborts) {
  EXPECT_DEATH(cudaSetDevice(1), "touches GPU 1 after GPU 0");
  EXPECT_EQ(cudaSetDevice(8), cudaErrorInvalidDevice);
  EXPECT_THAT(CurrentUsage().touched_devices, testing::ElementsAre(0));
}

TEST_F(Cuda, ACallFailsWhenToldTo) {
  SetFailures("cudaStreamQuery:2:700,cudaEventQuery:1+");
  OK(cudaStreamQuery(a_));
  EXPECT_EQ(cudaStreamQuery(a_), cudaErrorIllegalAddress);
  OK(cudaStreamQuery(a_));
  for (int i = 0; i < 2; ++i) EXPECT_EQ(cudaEventQuery(event_), cudaErrorUnknown);
  SetFailures("");
  EXPECT_DEATH(SetFailures("cudaMisspelt"), "no such call");
}

TEST_F(Cuda, AGraphRunsAtLaunchAndKeepsItsUserObjects) {
  std::promise<void> destroyed;
  const std::future<void> destruction = destroyed.get_future();
  const auto destroy = [](void* promise) {
    std::promise<void>(std::move(*static_cast<std::promise<void>*>(promise))).set_value();
  };
  cudaUserObject_t object = nullptr;
  cudaGraphExec_t executable = nullptr;
  OK(cudaStreamBeginCapture(a_, cudaStreamCaptureModeGlobal));
  OK(cudaEventRecord(event_, a_));
  OK(cudaStreamWaitEvent(b_, event_));
  OK(Launch(Store, 1, 1, b_, values_));
  OK(cudaEventRecord(event_, b_));
  OK(cudaStreamWaitEvent(a_, event_));
  OK(cudaStreamEndCapture(a_, &graph_));
  EXPECT_EQ(cudaEventQuery(event_), cudaErrorCapturedEvent);
  OK(cudaUserObjectCreate(&object, &destroyed, destroy, 1, cudaUserObjectNoDestructorSync));
  OK(cudaGraphRetainUserObject(graph_, object, 1, cudaGraphUserObjectMove));
  OK(cudaGraphInstantiate(&executable, graph_));
  OK(cudaGraphDestroy(graph_));
  EXPECT_NE(First(a_), 1);

  Gate gate(b_);
  OK(cudaGraphLaunch(executable, b_));
  OK(cudaGraphExecDestroy(executable));
  EXPECT_EQ(destruction.wait_for(std::chrono::milliseconds(5)), std::future_status::timeout);
  gate.Open();
  EXPECT_EQ(First(b_), 1);
  destruction.wait();
}

TEST_F(Cuda, WhatRuinsACapture) {
  const auto end_after = [&](cudaStream_t stream, const auto& action) {
    EXPECT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    action();
    return cudaStreamEndCapture(stream, &graph_);
  };
  const auto query_from_a_thread = [&](cudaStreamCaptureMode mode) {
    return end_after(a_, [&] {
      std::thread([&] {
        cudaThreadExchangeStreamCaptureMode(&mode);
        cudaEventQuery(event_);
      }).join();
    });
  };
  constexpr cudaError_t kRuined = cudaErrorStreamCaptureInvalidated;
  OK(cudaEventRecord(event_, b_));
  EXPECT_EQ(query_from_a_thread(cudaStreamCaptureModeRelaxed), cudaSuccess);
  EXPECT_EQ(query_from_a_thread(cudaStreamCaptureModeGlobal), kRuined);
  EXPECT_EQ(end_after(a_, [&] { cudaStreamWaitEvent(a_, event_); }), kRuined);
  EXPECT_EQ(end_after(a_, [&] { cudaStreamSynchronize(a_); }), kRuined);
  EXPECT_EQ(end_after(a_, [&] { cudaFree(values_); }), kRuined);
  EXPECT_EQ(end_after(cudaStreamPerThread, [&] { cudaMemset(values_, 0, 1); }), kRuined);
  const auto fork_only = [&] {
    cudaEventRecord(event_, a_);
    cudaStreamWaitEvent(b_, event_);
    cudaMemsetAsync(values_, 0, 1, b_);
  };
  EXPECT_EQ(end_after(a_, fork_only), cudaErrorStreamCaptureUnjoined);
}

}  // namespace
}  // namespace simulated_gpu
