#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "context/context_internal.h"
#include "parallel/health/monitor.h"
#include "parallel/job/group_maker.h"
#include "parallel/job/outputs/job_outputs.h"
#include "parallel/job/startup.h"
#include "parallel/transport/mpi/control_channel.h"
#include "rankwise/parallel/job.h"

namespace rankwise::internal {

// Owns everything that a job has, from start-up to shutdown.
class JobState {
 public:
  JobState(std::optional<MPI_Comm> adopted, const JobOptions& options);
  ~JobState();

  DeviceManager& devices() { return startup_.devices; }
  Location location() const { return startup_.location; }
  const GroupManager& groups() const { return groups_; }
  Communicator world() const { return *world_; }

  Communicator NewGroup(const std::string& name, const std::vector<int>& ranks,
                        const GroupOptions& options, CallSite site);
  void DestroyGroup(const Communicator& group, CallSite site);

  // Ends this rank's part, once. `trouble` completes "rank 3 on node2 ...", unless all is well.
  void Leave(const std::optional<std::string>& trouble);

 private:
  // Only one job at a time can own the process's device, hooks and exit status.
  struct OnlyJob {
    OnlyJob();
    ~OnlyJob();
  };

  std::vector<std::shared_ptr<GroupState>> OpenGroups();
  Failure CutShort(const std::string& trouble) const;
  void StopOwnCalls(const std::string& trouble);
  void MeetAtTheEnd(bool troubled);
  void ReleaseResources(bool failed);

  OnlyJob only_job_;
  const int exceptions_at_start_ = std::uncaught_exceptions();
  Startup startup_;
  JobOutputs outputs_{startup_.devices, startup_.fabric.session.get()};
  std::vector<std::unique_ptr<OptionPin>> pins_;
  std::unique_ptr<mpi::ControlChannel> channel_;
  Health health_;
  std::optional<Monitor> monitor_;
  std::shared_ptr<GpuBackend> gpu_;
  GroupMaker maker_;

  std::mutex making_mutex_;  // Held for the whole of a NewGroup.
  std::mutex groups_mutex_;
  GroupManager groups_;
  std::optional<Communicator> world_;

  std::recursive_mutex leaving_mutex_;
  std::atomic<bool> left_ = false;
  std::optional<ExitHooks> hooks_;
};

}  // namespace rankwise::internal
