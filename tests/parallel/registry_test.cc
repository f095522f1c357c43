// The classes that communicate nothing. MPI never starts here.

#include <gmock/gmock.h>
#include <mpi.h>
#include <rapidcheck.h>

#include <numeric>

#include "rankwise/rankwise.h"

namespace rw = rankwise;
using rw::Device;
using rw::Status;
using testing::ElementsAre;

namespace {

const std::vector<Device> kOneAndTwo = {Device(1), Device(2)};

TEST(Group, KeepsItsDevicesInOrder) {
  rw::Group group;
  group = rw::Group();
  ASSERT_EQ(group.Init("1-2", kOneAndTwo), Status::SUCCESS);
  EXPECT_EQ(group.name(), "1-2");
  EXPECT_EQ(group.GetDevicesList()[0].rank(), 1);
  EXPECT_EQ(group.GetDevicesList()[1].rank(), 2);
  EXPECT_TRUE(group.IsInThisGroup(1));
  EXPECT_TRUE(group.IsInThisGroup(2));
  EXPECT_FALSE(group.IsInThisGroup(3));
  EXPECT_THROW(group.communicator(), rw::RuntimeError);
}

TEST(Group, IsUnchangedByABadList) {
  rw::Group group;
  group.Init("good", kOneAndTwo);
  EXPECT_EQ(group.Init("bad", {}), Status::FAILED);
  EXPECT_EQ(group.Init("bad", {Device(4), Device(0), Device(4)}), Status::FAILED);
  EXPECT_EQ(group.Init("bad", {Device(-1)}), Status::FAILED);
  EXPECT_EQ(group.Init("", kOneAndTwo), Status::FAILED);
  EXPECT_EQ(group.name(), "good");
  EXPECT_EQ(group.GetDevicesList(), kOneAndTwo);
}

TEST(Group, TranslatesRanksBothWays) {
  EXPECT_TRUE(rc::check([] {
    const auto ranks =
        *rc::gen::nonEmpty(rc::gen::unique<std::vector<int>>(rc::gen::inRange(0, 1000)));
    rw::Group group;
    RC_ASSERT(group.Init("any", std::vector<Device>(ranks.begin(), ranks.end())) ==
              Status::SUCCESS);
    for (int position = 0; position < group.size(); ++position) {
      RC_ASSERT(group.ToWorldRank(position) == ranks[position]);
      RC_ASSERT(*group.ToGroupRank(ranks[position]) == position);
    }
    RC_ASSERT(!group.ToGroupRank(1000).has_value());
    RC_ASSERT_THROWS_AS(group.ToWorldRank(group.size()), rw::ValueError);
  }));
}

TEST(GroupManager, GivesBackTheFirstGroupOfAName) {
  rw::GroupManager manager;
  manager = rw::GroupManager();
  auto first = std::make_unique<rw::Group>();
  ASSERT_EQ(manager.CreateGroup("1-2", kOneAndTwo, first.get()), Status::SUCCESS);
  EXPECT_EQ(first->GetDevicesList(), kOneAndTwo);
  first.reset();  // The caller's copy is its own.

  rw::Group second;
  ASSERT_EQ(manager.CreateGroup("1-2", {Device(3), Device(4)}, &second), Status::SUCCESS);
  EXPECT_STREQ(second.name().data(), "1-2");
  EXPECT_EQ(second.GetDevicesList(), kOneAndTwo);
  EXPECT_EQ(manager.CreateGroup("other", kOneAndTwo, nullptr), Status::FAILED);
  EXPECT_EQ(manager.CreateGroup("other", {}, &second), Status::FAILED);
  EXPECT_THAT(manager.names(), ElementsAre("1-2"));
}

TEST(GroupManager, FindsOnlyKnownGroups) {
  rw::GroupManager manager;
  rw::Group made;
  manager.CreateGroup("1-2", kOneAndTwo, &made);
  rw::Group* found = nullptr;
  ASSERT_EQ(manager.FindGroup("1-2", &found), Status::SUCCESS);
  EXPECT_EQ(found->GetDevicesList(), kOneAndTwo);

  found = &made;
  EXPECT_EQ(manager.FindGroup("3-4", &found), Status::FAILED);
  EXPECT_EQ(found, &made);
  EXPECT_EQ(manager.DestroyGroup("1-2"), Status::SUCCESS);
  EXPECT_EQ(manager.DestroyGroup("1-2"), Status::FAILED);
}

TEST(DeviceManager, KnowsUnequalHostsAndUnevenStages) {
  rw::DeviceManager devices;
  ASSERT_EQ(devices.Init({{.host = 0},
                          {.host = 1},
                          {.device_id = 1, .host = 0},
                          {.device_id = 2, .host = 0},
                          {.host = 2}},
                         3),
            Status::SUCCESS);
  EXPECT_EQ(devices.host_count(), 3);
  EXPECT_THAT(devices.RanksOnHost(0), ElementsAre(0, 2, 3));
  EXPECT_EQ(devices.LocalRank(3), 2);
  EXPECT_EQ(devices.placement(3).device_id, 2);
  EXPECT_EQ(devices.stage_count(), 1);

  ASSERT_EQ(devices.SetStages({1, 3, 1}), Status::SUCCESS);
  for (const std::vector<int>& bad :
       {std::vector{2, 2}, {5, 0}, {6, -1}, {}, {INT_MAX, INT_MAX, 7}}) {
    EXPECT_EQ(devices.SetStages(bad), Status::FAILED);
  }
  EXPECT_EQ(devices.StageOf(3), 1);
  EXPECT_EQ(devices.RankInStage(3), 2);
  EXPECT_THAT(devices.GetDeviceListByStageId(2), ElementsAre(Device(4)));
  EXPECT_THROW(devices.StageOf(5), rw::ValueError);
  EXPECT_THROW(devices.GetDeviceListByStageId(3), rw::ValueError);
  EXPECT_EQ(devices.Init({{.host = 1}}, 0), Status::FAILED);
  EXPECT_EQ(devices.Init({{}}, 1), Status::FAILED);
  EXPECT_EQ(devices.size(), 5);
}

TEST(MeshPlan, PutsNeighboursOnTheLastAxis) {
  const rw::MeshPlan plan({{"pp", 2}, {"dp", -1}, {"tp", 4}}, 24);
  EXPECT_EQ(plan.ToString(), "pp=2,dp=3,tp=4");
  EXPECT_THAT(plan.Coordinates(21), ElementsAre(1, 2, 1));
  EXPECT_THAT(plan.RanksAlong("tp", 21), ElementsAre(20, 21, 22, 23));
  EXPECT_THAT(plan.RanksAlong("dp", 21), ElementsAre(13, 17, 21));
  EXPECT_THAT(plan.RanksAlong("pp", 21), ElementsAre(9, 21));
}

TEST(MeshPlan, GivesAllMembersOfAGroupTheSameList) {
  EXPECT_TRUE(rc::check([] {
    std::vector<rw::MeshAxis> axes(*rc::gen::inRange(1, 6));
    int ranks = 1;
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i] = {std::to_string(i), *rc::gen::inRange(1, 7)};
      ranks *= axes[i].size;
    }
    const rw::MeshPlan plan(axes, ranks);
    const int rank = *rc::gen::inRange(0, ranks);
    RC_ASSERT(plan.RankAt(plan.Coordinates(rank)) == rank);
    for (const rw::MeshAxis& axis : axes) {
      const std::vector<int> line = plan.RanksAlong(axis.name, rank);
      RC_ASSERT(line[plan.Coordinates(rank)[plan.IndexOf(axis.name)]] == rank);
      for (const int member : line) RC_ASSERT(plan.RanksAlong(axis.name, member) == line);
    }
  }));
}

TEST(MeshPlan, RefusesShapesThatDoNotFit) {
  const std::vector<rw::MeshAxis> shapes[] = {
      {},
      {{"a", 4}},
      {{"a", -1}, {"b", 4}},
      {{"a", -1}, {"b", -1}},
      {{"a", 0}, {"b", -1}},
      {{"a", 2}, {"a", 3}},
      {{"", 6}},
      {{"a", 1 << 30}, {"b", 1 << 30}, {"c", 16}, {"d", -1}}};
  for (const std::vector<rw::MeshAxis>& axes : shapes)
    EXPECT_THROW(rw::MeshPlan(axes, 6), rw::ValueError);
}

TEST(JobWithoutLauncher, IsAWorldOfOneThatNeverStartsMpi) {
  std::optional<rw::Communicator> outliving;
  for (int run = 0; run < 2; ++run) {
    rw::Job job;
    EXPECT_EQ(job.size(), 1);
    std::vector<int> output(2);
    job.world().AllReduceAsync(rw::Tensor::From({4, 5}), output).Wait();
    EXPECT_THAT(output, ElementsAre(4, 5));
    outliving = job.world();
  }
  EXPECT_THROW(outliving->Barrier(), rw::RuntimeError);
  int started = 1;
  MPI_Initialized(&started);
  EXPECT_EQ(started, 0);
}

}  // namespace
