// What groups and their tensors ask of NCCL, as the simulated one sees it. For four ranks.

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <thread>

#include "rankwise/parallel/interop.h"
#include "tests/simulated_gpu/simulated_gpu.h"
#include "tests/support/job_main.h"

namespace {

namespace rw = rankwise;
using simulated_gpu::CurrentUsage;
using testing::Each;

simulated_gpu::CommunicatorInfo Newest() { return CurrentUsage().live_communicators.back(); }

int PriorityOf(const rw::Communicator& group) {
  int priority = 1;
  EXPECT_EQ(cudaStreamGetPriority(rw::RawCudaStream(group), &priority), cudaSuccess);
  return priority;
}

std::vector<int> WorldRanksIn(const rw::Communicator& group) {
  const rw::Tensor ranks = rw::Tensor::Empty({group.size()}, rw::DType::kInt32);
  group.AllGather(rw::Tensor::From({TheJob().rank()}), ranks);
  return ranks.ToVector<int>();
}

TEST(GpuResources, AGroupGivesNcclItsNameAndLimits) {
  rw::Job& job = TheJob();
  const rw::Communicator plain = job.NewGroup("plain", {0, 1, 2, 3});
  EXPECT_THAT(Newest(), testing::FieldsAre(testing::_, "plain", 4, 0, 0));
  EXPECT_LT(PriorityOf(plain), 0);
  const rw::Communicator modest =
      job.NewGroup("modest", {0, 1, 2, 3}, {.gpu = {.high_priority = false, .max_ctas = 4}});
  EXPECT_THAT(Newest(), testing::FieldsAre(testing::_, "modest", 4, 0, 4));
  EXPECT_EQ(PriorityOf(modest), 0);
  job.NewGroup("wide", {0, 1, 2, 3}, {.gpu = {.min_ctas = 8}});
  EXPECT_THAT(Newest(), testing::FieldsAre(testing::_, "wide", 4, 8, 64));

  for (const rw::GpuOptions& bad : {rw::GpuOptions{.min_ctas = 0}, rw::GpuOptions{.max_ctas = 65},
                                    rw::GpuOptions{.min_ctas = 5, .max_ctas = 4}}) {
    EXPECT_THROW(job.NewGroup("bad", {0, 1, 2, 3}, {.gpu = bad}), rw::ValueError);
  }
  EXPECT_THROW(job.NewGroup("modest", {0, 1, 2, 3}), rw::ValueError);
}

TEST(GpuResources, ASplitAndAMeshSplitTheParentsCommunicator) {
  rw::Job& job = TheJob();
  const int rank = job.rank();
  const int64_t before = CurrentUsage().splits;
  const auto split = [&] { return job.Split(job.world(), "three", rank == 1 ? -1 : 0, -rank); };
  if (const std::optional<rw::Communicator> three = split()) {
    EXPECT_THAT(WorldRanksIn(*three), testing::ElementsAre(3, 2, 0));
    EXPECT_EQ(Newest().name, "three");
  }
  EXPECT_EQ(CurrentUsage().splits, before + 1);
  split();  // The group exists already.
  job.Split(job.world(), "alone", rank, 0);
  job.Split(job.world(), "on the host", 0, 0, {.host_only = true});
  EXPECT_EQ(CurrentUsage().splits, before + 1);

  const rw::Mesh mesh = job.NewMesh({{"dp", 2}, {"tp", 2}});
  EXPECT_EQ(CurrentUsage().splits, before + 3);
  for (const char* axis : {"dp", "tp"})
    EXPECT_EQ(WorldRanksIn(mesh[axis]), mesh[axis].group().ranks());
}

TEST(GpuResources, OnlyPeersThatTransferGetCommunicators) {
  rw::Job& job = TheJob();
  const int64_t before = CurrentUsage().communicators_created;
  const rw::Communicator mail = job.NewGroup("mail", {0, 1, 2, 3}, {.overlap_transfers = true});
  const rw::Tensor value = rw::Tensor::From({job.rank()});
  for (int i = 0; i < 3 && job.rank() == 0; ++i) mail.Send(value, {.peer = 1});
  for (int i = 0; i < 3 && job.rank() == 1; ++i) mail.Recv(value, {.peer = 0});
  EXPECT_EQ(CurrentUsage().communicators_created - before, job.rank() < 2 ? 2 : 0);
  job.DestroyGroup(mail);
}

TEST(GpuResources, LargeCommunicationTensorsComeFromNcclAndAreUsedAgain) {
  const rw::Communicator world = TheJob().world();
  const auto use = [&](int64_t count) {
    const rw::Tensor tensor = world.NewTensor({count}, rw::DType::kUInt8);
    rw::Copy(std::vector<uint8_t>(count, 1), tensor);
    world.AllReduce(tensor);
    EXPECT_EQ(tensor.ToVector<uint8_t>().back(), 4);
  };
  use(1000);
  EXPECT_EQ(CurrentUsage().nccl_bytes, 0);
  for (int i = 0; i < 3; ++i) use(3 << 20);
  EXPECT_EQ(CurrentUsage().nccl_bytes, 4 << 20);
  EXPECT_EQ(CurrentUsage().registrations, 0);
  rw::Synchronize();
  use(1 << 20);  // No block has this size, so the unused ones are freed.
  EXPECT_EQ(CurrentUsage().nccl_bytes, 2 << 20);
}

TEST(GpuResources, BucketsAreRegisteredForAsLongAsTheirGroupLasts) {
  const rw::Communicator group = TheJob().NewGroup("buckets", {0, 1, 2, 3});
  const std::vector<float> own(1000, static_cast<float>(group.rank()));
  const std::vector<rw::Tensor> gradients = {rw::Tensor::From(own), rw::Tensor::From(own)};
  rw::GradientBuckets buckets(group, {gradients.begin(), gradients.end()});
  EXPECT_EQ(CurrentUsage().registrations, 1);
  buckets.MarkReady(1);
  buckets.MarkReady(0);
  buckets.Finish();
  EXPECT_THAT(gradients[0].ToVector<float>(), Each(1.5));
  TheJob().DestroyGroup(group);
  while (CurrentUsage().registrations != 0) std::this_thread::yield();  // A thread destroys it.
}

TEST(GpuResources, ARegisteredTensorThatIsGoneIsFreedWhenTheNextIsMade) {
  const rw::Communicator group = TheJob().NewGroup("registering", {0, 1, 2, 3});
  for (int i = 0; i < 4; ++i) {
    group.AllReduce(group.NewRegisteredTensor({5 << 20}, rw::DType::kUInt8));
    rw::Synchronize();
    EXPECT_EQ(CurrentUsage().registrations, 1);
    EXPECT_LE(CurrentUsage().nccl_bytes, 8 << 20);
  }
  TheJob().DestroyGroup(group);
}

// The simulated GPU has 64 MiB here.
TEST(GpuResources, KeptMemoryIsFreedBeforeThePoolGivesUp) {
  TheJob().world().NewTensor({40 << 20}, rw::DType::kUInt8);
  rw::Synchronize();
  EXPECT_NO_THROW(rw::Tensor::Empty({40 << 20}, rw::DType::kUInt8));
}

}  // namespace
