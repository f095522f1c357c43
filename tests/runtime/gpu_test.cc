// The runtime on the simulated GPU. Each test needs a process of its own, which CTest gives it.

#include <thread>

#include "context/visible_gpus.h"
#include "rankwise/context/context.h"
#include "rankwise/runtime/tensor.h"
#include "runtime/cuda/device.h"
#include "tests/context/expect_error.h"
#include "tests/context/scoped_environment.h"
#include "tests/runtime/gpu_support.h"
#include "tests/simulated_gpu/gate.h"
#include "tests/simulated_gpu/simulated_gpu.h"

namespace rankwise {
namespace {

using simulated_gpu::CurrentUsage;
using simulated_gpu::Gate;
using testing::ElementsAre;

void ExpectCpuByDefaultAndNoGpu(const std::string& setting, const char* reason) {
  const ScopedEnvironment environment({setting});
  EXPECT_EQ(Small().location(), Location::kCpu);
  EXPECT_ERROR(RuntimeError, reason, Tensor::From({1}, {.location = Location::kGpu}));
  SetContext({.device_target = "GPU"});
  EXPECT_ERROR(RuntimeError, reason, Small());
}

void ExpectNoSilentFallback(const std::string& setting) {
  const ScopedEnvironment environment({setting});
  EXPECT_ERROR(RuntimeError, "driver does not work", Small());
  SetContext({.device_target = "CPU"});
  EXPECT_EQ(Small().location(), Location::kCpu);
}

TEST(Driver, Absent) {
  ExpectCpuByDefaultAndNoGpu("SIMULATED_GPU_DRIVER=none", "no NVIDIA driver");
}
TEST(Driver, Stub) { ExpectCpuByDefaultAndNoGpu("SIMULATED_GPU_DRIVER=stub", "no NVIDIA driver"); }
TEST(Driver, ShowsNoGpu) {
  ExpectCpuByDefaultAndNoGpu("CUDA_VISIBLE_DEVICES=", "no GPU is visible");
}
TEST(Driver, Broken) { ExpectNoSilentFallback("SIMULATED_GPU_DRIVER=broken"); }
TEST(Driver, TooOld) { ExpectNoSilentFallback("SIMULATED_GPU_DRIVER=old"); }

TEST(Device, TheSurveyTouchesNone) {
  const std::string uuid = "GPU-00112233-4455-6677-8899-aabbccddeeff";
  const ScopedEnvironment environment({"SIMULATED_GPU_UUIDS=a,b," + uuid,
                                       "CUDA_VISIBLE_DEVICES=GPU-0011,0,9,1",
                                       "SIMULATED_GPU_EXCLUSIVE=1"});
  const std::vector<internal::Gpu>& gpus = internal::VisibleGpus().gpus;
  ASSERT_EQ(gpus.size(), 2);
  EXPECT_EQ(gpus[0].uuid, uuid);
  EXPECT_EQ(gpus[0].name, "Simulated GPU");
  EXPECT_TRUE(gpus[0].exclusive);
  EXPECT_ERROR(ValueError, "16 GB", SetContext({.variable_memory_max_size = "17GB"}));
  Synchronize();
  EXPECT_THAT(CurrentUsage().touched_devices, ElementsAre());
}

TEST(Device, EveryThreadUsesTheLocalRanksGpu) {
  const ScopedEnvironment environment(
      {"OMPI_COMM_WORLD_RANK=7", "OMPI_COMM_WORLD_SIZE=8", "OMPI_COMM_WORLD_LOCAL_RANK=3"});
  Tensor tensor;
  std::thread([&] { tensor = Small(); }).join();
  std::thread([&] { EXPECT_THAT(tensor.ToVector<int>(), ElementsAre(1, 2)); }).join();
  std::thread([&] { tensor = {}; }).join();
  std::thread([] { Synchronize(); }).join();
  std::thread(internal::gpu::BindHelperThread).join();
  EXPECT_THAT(CurrentUsage().touched_devices, ElementsAre(3));
  EXPECT_EQ(GetContext().device_id, 3);
}

TEST(Device, TheUsersChoiceHoldsOnceItIsInUse) {
  SetContext({.device_id = 8});
  EXPECT_ERROR(RuntimeError, "sees 8 GPUs", Small());
  SetContext({.device_id = 5});
  Small();
  EXPECT_ERROR(RuntimeError, "must stay 5", SetContext({.device_id = 0}));
  EXPECT_THAT(CurrentUsage().touched_devices, ElementsAre(5));
}

TEST(Device, RefusesMemoryThatItCannotReach) {
  const ScopedEnvironment environment({"SIMULATED_GPU_ALLOW_SEVERAL=1"});
  void* foreign = nullptr;
  ASSERT_EQ(cudaSetDevice(1), cudaSuccess);
  ASSERT_EQ(cudaMalloc(&foreign, 8), cudaSuccess);
  int host[2] = {};
  EXPECT_ERROR(ValueError, "on GPU 1",
               Copy(Small(), {foreign, DType::kInt32, {2}, Location::kGpu}));
  EXPECT_ERROR(ValueError, "host memory",
               Copy(Small(), {host, DType::kInt32, {2}, Location::kGpu}));
}

TEST(GpuTensor, AFailedAllocationLeavesNoTrace) {
  SetContext({.variable_memory_max_size = "1MB"});
  simulated_gpu::SetFailures("cudaMallocFromPoolAsync:1:2");
  EXPECT_ERROR(RuntimeError, "out of memory", Tensor::Empty({1 << 20}, DType::kUInt8));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  const Tensor all = Tensor::Empty({1 << 20}, DType::kUInt8);
  EXPECT_ERROR(RuntimeError, "variable_memory_max_size", Small());
  EXPECT_EQ(Tensor::From({1}, {.location = Location::kCpu}).size(), 1);
}

TEST(GpuTensor, AFaultOnTheGpuIsThrown) {
  const Tensor tensor = Small();
  simulated_gpu::SetFailures("cudaStreamQuery:1+:700,cudaFreeAsync:1+:700");
  EXPECT_ERROR(RuntimeError, "cudaErrorIllegalAddress", tensor.ToVector<int>());
  EXPECT_ERROR(RuntimeError, "cudaErrorIllegalAddress", Synchronize());
}

TEST(Streams, AReusedHandleDoesNotHideAnEarlierUse) {
  Tensor source = Small();
  const Tensor first = Zeros({});
  const Tensor second = Zeros({});
  cudaStream_t stream = NewStream();
  Gate gate(stream);
  Copy(source, first, stream);
  ASSERT_EQ(cudaStreamDestroy(stream), cudaSuccess);
  ASSERT_EQ(NewStream(), stream);
  Copy(source, second, stream);
  source = {};
  Linger();
  gate.Open();
  EXPECT_THAT(first.ToVector<int>(), ElementsAre(1, 2));
}

}  // namespace
}  // namespace rankwise
