#pragma once

#include <memory>

#include "parallel/group/group_state.h"

namespace rankwise::internal {

// Makes groups, one at a time. Each member says hello to the lowest, which answers them all once
// every hello agrees with its own call. Members that disagree never get that far, and it is their
// monitors that tell them why.
class GroupMaker {
 public:
  GroupMaker(Health& health, std::shared_ptr<CpuFabric> fabric);

  struct Request {
    Group members;
    Creation creation;
    Seconds timeout;
    bool high_priority;
    CallSite site;
    std::shared_ptr<NcclComm> comm = nullptr;  // If a split has made it already.

    GpuSettings gpu_settings() const { return {creation.name, creation.ctas, high_priority}; }
  };

  // `gpu` is null unless the job's target is the GPU.
  std::shared_ptr<GroupState> Make(const Request& request, const std::shared_ptr<GpuBackend>& gpu);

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

  std::shared_ptr<GroupState> MakeOne(const Request& request,
                                      const std::shared_ptr<GpuBackend>& gpu, bool on_gpu,
                                      const std::shared_ptr<GroupStatus>& parent);
  Welcome Lead(const Creation& creation, const Hello& own, GpuBackend* gpu, Waiter& waiter);
  Welcome Follow(const Creation& creation, const Hello& own, int leader, Waiter& waiter);
  Need NeedOf(int rank) const { return {rank, Need::Type::kSend, creations_->SendsTo(rank)}; }

  Health& health_;
  std::shared_ptr<CpuFabric> fabric_;
  std::shared_ptr<GroupStatus> creations_;
};

}  // namespace rankwise::internal
