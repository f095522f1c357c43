// A capture of the program's own, while every observer is at work.

#include <cuda_runtime_api.h>

#include <filesystem>
#include <thread>

#include "tests/support/user_stream.h"
#include "tests/training/support.h"

namespace {

namespace rw = rankwise;

TEST(UserCapture, SurvivesTheMonitorTheTimelineAndTheDump) {
  if (!OnGpu()) GTEST_SKIP() << "only a GPU has captures";
  const rw::Communicator world = TheJob().world();
  std::string folder = testing::TempDir() + "rankwise-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  rw::SetContext({.enable_dump = true,
                  .enable_profiling = true,
                  .profiling_options = R"({"result_path": ")" + folder + "\"}",
                  .save_dump_path = folder});
  rw::DistributedSampler sampler(world, 100, 10);
  const UserStream stream(/*on_gpu=*/true);
  const rw::Tensor value = rw::Tensor::From({1}, {.stream = stream});
  world.AllReduce(value, {.stream = stream});  // Leaves events for the other threads to ask about.

  ASSERT_EQ(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal), cudaSuccess);
  {
    const rw::TraceRange range("captured", stream);
    world.AllReduce(value, {.stream = stream});
    EXPECT_THAT(ErrorOf<rw::RuntimeError>([&] { sampler.Next({.stream = stream}); }),
                testing::HasSubstr("a sampler cannot be captured"));
    std::this_thread::sleep_for(std::chrono::milliseconds(450));
  }
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream.get(), &graph), cudaSuccess);
  ASSERT_EQ(cudaGraphInstantiateWithFlags(&executable, graph, 0), cudaSuccess);
  EXPECT_EQ(cudaGraphLaunch(executable, stream.get()), cudaSuccess);
  EXPECT_EQ(value.ToVector<int>(stream)[0], world.size() * world.size());
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);

  rw::Synchronize(stream);
  rw::SetContext({.enable_dump = false, .enable_profiling = false});
  std::filesystem::remove_all(folder);
}

}  // namespace
