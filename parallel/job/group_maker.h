#pragma once

#include <memory>

#include "parallel/group/group_state.h"

namespace rankwise::internal {

// Makes groups, one at a time. Each member says hello to the lowest, which answers them all once
// every hello agrees with its own call. Members that disagree never get that far, and it is their
// monitors that tell them why.
class GroupMaker {
 public:
  GroupMaker(Health& health, CpuFabric& fabric, std::shared_ptr<GpuBackend> gpu);

  std::shared_ptr<GroupState> Make(const Group& members, const Creation& creation, Seconds timeout,
                                   CallSite site);

 private:
  struct Hello {
    uint64_t digest;
    Endpoint endpoint;
  };
  struct Welcome {
    uint64_t id = 0;
    GpuBackend::GroupId gpu_id = {};
    std::vector<Endpoint> endpoints;
  };

  Welcome Lead(const Creation& creation, const Hello& own, bool needs_gpu_id, Waiter& waiter);
  Welcome Follow(const Creation& creation, const Hello& own, int leader, Waiter& waiter);
  Need NeedOf(int rank) const { return {rank, Need::Type::kSend, creations_->SendsTo(rank)}; }
  mpi::Route RouteOf(int rank, mpi::JobTag tag) const {
    return {fabric_.session->data(), rank, tag};
  }

  Health& health_;
  CpuFabric& fabric_;
  std::shared_ptr<GpuBackend> gpu_;
  std::shared_ptr<GroupStatus> creations_;
  uint64_t groups_led_ = 0;
};

}  // namespace rankwise::internal
