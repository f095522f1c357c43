// Groups, meshes and placement in a running job of any size.

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "rankwise/parallel/interop.h"
#include "tests/support/job_main.h"

namespace rw = rankwise;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

namespace {

class RunningJob : public testing::Test {
 protected:
  // The members' world ranks, as the group itself reports them.
  std::vector<int> RollCall(const rw::Communicator& group) const {
    const rw::Tensor all = rw::Tensor::Empty({group.size()}, rw::DType::kInt32);
    group.AllGather(rw::Tensor::From({rank_}), all);
    return all.ToVector<int>();
  }

  rw::Job& job_ = TheJob();
  const rw::Communicator world_ = job_.world();
  const std::vector<int> everyone_ = world_.group().ranks();
  const int rank_ = job_.rank();
  const int size_ = job_.size();
};

TEST_F(RunningJob, SetsTheContextAndHoldsIt) {
  const rw::Context context = rw::GetContext();
  EXPECT_EQ(context.device_target, OnGpu() ? "GPU" : "CPU");
  EXPECT_EQ(context.device_id, job_.devices().placement(rank_).device_id);
  EXPECT_EQ(context.device_id, OnGpu() && context.single_card ? 0 : job_.local_rank());
  EXPECT_THROW(rw::SetContext({.device_id = context.device_id + 1}), rw::RuntimeError);
  EXPECT_THAT([] { rw::Job(); }, ThrowsMessage<rw::RuntimeError>(HasSubstr("already has a Job")));
}

TEST_F(RunningJob, KeepsEveryGroupInItsManager) {
  const rw::Communicator made = job_.NewGroup("kept", everyone_, {.host_only = true});
  const rw::Group* found = nullptr;
  ASSERT_EQ(job_.groups().FindGroup("kept", &found), rw::Status::SUCCESS);
  EXPECT_EQ(found->communicator(), made);
  EXPECT_EQ(job_.NewGroup("kept", everyone_, {.host_only = true}), made);
  job_.DestroyGroup(made);
  EXPECT_EQ(job_.groups().FindGroup("kept", &found), rw::Status::FAILED);
  EXPECT_EQ(made.name(), "kept");
  EXPECT_THAT([&] { made.Barrier(); }, ThrowsMessage<rw::RuntimeError>(HasSubstr("destroyed")));
  EXPECT_THROW(job_.DestroyGroup(made), rw::RuntimeError);
  EXPECT_THROW(job_.DestroyGroup(world_), rw::ValueError);
}

TEST_F(RunningJob, RefusesBadLists) {
  const auto refuses = [&](const std::string& name, const std::vector<int>& ranks,
                           const char* text) {
    EXPECT_THAT([&] { job_.NewGroup(name, ranks); },
                ThrowsMessage<rw::ValueError>(HasSubstr(text)));
  };
  refuses("", {rank_}, "name");
  refuses("bad", {}, "is empty");
  refuses("bad", {rank_, rank_}, "repeats");
  refuses("bad", {rank_, size_}, "has no rank");
  refuses("bad", {rank_, -1}, "has no rank");
  if (size_ == 1) return;
  refuses("bad", {(rank_ + 1) % size_}, "members only");
  refuses("world", {rank_}, "that name is taken");
}

TEST_F(RunningJob, MakesDisjointGroupsAtOnceInTheListsOrder) {
  const int partner = size_ - 1 - rank_;
  std::vector<int> ranks = {std::max(rank_, partner), std::min(rank_, partner)};
  if (partner == rank_) ranks.pop_back();
  const rw::Communicator pair = job_.NewGroup("pair", ranks);
  EXPECT_EQ(RollCall(pair), ranks);
  EXPECT_EQ(pair.rank(), rank_ >= partner ? 0 : 1);
  EXPECT_EQ(pair.group().ToWorldRank(pair.rank()), rank_);
  job_.DestroyGroup(pair);
}

TEST_F(RunningJob, SplitsByColourAndKey) {
  const std::optional<rw::Communicator> part =
      job_.Split(world_, "part", rank_ % 3 - 1, -(rank_ / 6));
  ASSERT_EQ(part.has_value(), rank_ % 3 != 0);
  if (!part) return;
  std::vector<int> expected;
  for (int other = rank_ % 3; other < size_; other += 3) expected.push_back(other);
  std::ranges::stable_sort(expected, std::greater(), [](int other) { return other / 6; });
  EXPECT_EQ(RollCall(*part), expected);
  job_.DestroyGroup(*part);
}

TEST_F(RunningJob, BuildsMeshesOfSeveralShapes) {
  for (const int tp : {1, size_ % 2 == 0 ? 2 : size_}) {
    const rw::Mesh mesh = job_.NewMesh({{"dp", -1}, {"tp", tp}});
    EXPECT_EQ(mesh["dp"].size() * tp, size_);
    EXPECT_EQ(mesh["tp"].rank(), rank_ % tp);
    EXPECT_EQ(mesh["dp"].rank(), rank_ / tp);
    for (const char* axis : {"dp", "tp"})
      EXPECT_EQ(RollCall(mesh[axis]), mesh.plan().RanksAlong(axis, rank_));
    EXPECT_THROW(mesh["pp"], rw::ValueError);
  }
}

TEST_F(RunningJob, ReducesOverThreeAxes) {
  const int tp = size_ % 2 == 0 ? 2 : 1;
  const rw::Mesh mesh = job_.NewMesh({{"pp", size_ % 8 == 0 ? 4 : 1}, {"dp", -1}, {"tp", tp}});
  const rw::Tensor sum = rw::Tensor::From(std::vector(30'000, rank_));
  const rw::Tensor at_once = rw::Tensor::From(sum);
  for (const rw::MeshAxis& axis : mesh.plan().axes()) mesh[axis.name].AllReduce(sum);
  world_.AllReduce(at_once);
  EXPECT_TRUE(sum.ToVector<int>() == std::vector(30'000, size_ * (size_ - 1) / 2));
  EXPECT_TRUE(at_once.ToVector<int>() == sum.ToVector<int>());
}

TEST_F(RunningJob, MakesNcclCommunicatorsOnlyWhereNeeded) {
  const rw::Communicator alone = job_.NewGroup("alone", {rank_});
  const rw::Communicator on_host = job_.NewGroup("on host", everyone_, {.host_only = true});
  EXPECT_EQ(rw::RawNcclComm(alone), nullptr);
  EXPECT_EQ(rw::RawNcclComm(on_host), nullptr);
  EXPECT_EQ(rw::RawNcclComm(world_) != nullptr, OnGpu() && size_ > 1);
  EXPECT_EQ(RollCall(alone), std::vector{rank_});
  if (OnGpu()) {
    EXPECT_THAT([&] { RollCall(on_host); }, ThrowsMessage<rw::ValueError>(HasSubstr("host-only")));
  }
  job_.DestroyGroup(alone);
  job_.DestroyGroup(on_host);
}

TEST_F(RunningJob, DestroysManyBusyGroupsInAnyOrder) {
  std::vector<rw::Communicator> groups;
  std::vector<std::vector<int>> sums(40, std::vector(20'000, 1));
  for (std::vector<int>& sum : sums) {
    groups.push_back(job_.NewGroup(std::to_string(groups.size()), everyone_, {.host_only = true}));
    groups.back().AllReduce(sum);
  }
  for (size_t i = 0; i < 4; ++i) groups[i].AllReduceAsync(sums[i], {.op = rw::ReduceOp::kMax});
  std::ranges::shuffle(groups, std::mt19937(rank_));
  for (const rw::Communicator& group : groups) job_.DestroyGroup(group);
  for (const std::vector<int>& sum : sums) EXPECT_TRUE(sum == std::vector(20'000, size_));
}

TEST_F(RunningJob, LetsThreadsUseDifferentGroupsAtOnce) {
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back(
        [&, i,
         group = job_.NewGroup("thread " + std::to_string(i), everyone_, {.host_only = true})] {
          for (int round = 0; round < 60; ++round) {
            std::vector<int> values(round % 2 == 0 ? 3 : 9000, i + round);
            group.AllReduce(values);
            EXPECT_TRUE(values == std::vector(values.size(), (i + round) * size_));
          }
          job_.DestroyGroup(group);
        });
  }
}

TEST_F(RunningJob, HandsOutAnMpiCommunicator) {
  const rw::Communicator reversed =
      job_.NewGroup("mpi", {everyone_.rbegin(), everyone_.rend()}, {.host_only = true});
  int first = rank_;
  MPI_Bcast(&first, 1, MPI_INT, 0, rw::RawMpiComm(reversed));
  EXPECT_EQ(first, size_ - 1);
  job_.DestroyGroup(reversed);
}

TEST_F(RunningJob, GivesAllRanksTheSameNanOnTheCpu) {
  const auto check = [&]<class T>(T own) {
    std::vector<T> memory(300 + rank_, own);
    const std::span values = std::span(memory).subspan(rank_);  // Aligned differently on each rank.
    world_.AllReduce(values);
    using Bytes = std::array<std::byte, sizeof(T)>;
    const auto expected = std::bit_cast<Bytes>(size_ > 1 ? T(NAN) : own);
    for (const T& value : values) ASSERT_TRUE(std::bit_cast<Bytes>(value) == expected);
  };
  const float own = rank_ % 2 == 0 ? -NAN : NAN;
  check(own);
  check(double{own});
  check(rw::Float16(own));
  check(rw::BFloat16(own));
}

// Within a host's shared memory, or where every pair goes through MPI.
TEST_F(RunningJob, AddsInRankOrderInFloat32WhateverTheSize) {
  if (job_.devices().host_count() > 1 && rw::GetContext().shared_memory)
    GTEST_SKIP() << "hosts add first";
  const auto value_of = [](int rank) {
    return rank == 0 ? 2048.0F : 1.0F / static_cast<float>(rank);
  };
  float expected = 0;
  for (const int rank : everyone_) expected += value_of(rank);
  float expected_of_halves = 0;
  for (const int rank : everyone_) expected_of_halves += float{rw::Float16(value_of(rank))};
  for (const int count : {1, 37, 300'001}) {
    std::vector<float> floats(count, value_of(rank_));
    std::vector<rw::Float16> halves(count, rw::Float16(value_of(rank_)));
    world_.AllReduce(floats);
    world_.AllReduce(halves);
    EXPECT_TRUE(floats == std::vector(count, expected));
    EXPECT_TRUE(halves == std::vector(count, rw::Float16(expected_of_halves)));
  }
}

}  // namespace
