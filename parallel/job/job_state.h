#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "context/context_internal.h"
#include "parallel/health/monitor.h"
#include "parallel/job/group_maker.h"
#include "parallel/job/outputs/job_outputs.h"
#include "parallel/job/process_exit.h"
#include "parallel/job/startup.h"
#include "rankwise/parallel/job.h"

namespace rankwise::internal {

// This rank's share of a parent group whose members have each chosen a colour.
struct Division {
  std::vector<int> ranks;
  std::shared_ptr<NcclComm> comm;  // Theirs, if it could be split off the parent's.
};

// Owns everything that a job has, from start-up to shutdown.
class JobState {
 public:
  explicit JobState(const JobOptions& options, const Connector& connect = nullptr);
  ~JobState();

  DeviceManager& devices() { return startup_.devices; }
  Location location() const { return startup_.location; }
  const GroupManager& groups() const { return groups_; }
  Communicator world() const { return *world_; }

  Communicator NewGroup(const std::string& name, const std::vector<int>& ranks,
                        const GroupOptions& options, CallSite site,
                        const Division* division = nullptr);

  struct Choice {
    std::string name;
    int color;
    int key;
  };
  static bool CanSplitGpuGroup(const Communicator& parent, const GroupOptions& options);
  // Called by all of `parent`.
  Division Divide(const Communicator& parent, const Choice& choice, const GroupOptions& options,
                  CallSite site);

  void DestroyGroup(const Communicator& group, CallSite site);
  void AbortGroup(const Communicator& group, CallSite site);

  // Ends this rank's part, once. `trouble` completes "rank 3 on node2 ...", unless all is well.
  void Leave(const std::optional<std::string>& trouble);

 private:
  // Only one job at a time can own the process's device, hooks and exit status.
  struct OnlyJob {
    OnlyJob();
    ~OnlyJob();
  };

  using Groups = std::set<std::shared_ptr<GroupState>>;

  Health& health() const { return *startup_.health; }
  void Start(const JobOptions& options);
  std::shared_ptr<GroupState> Unlist(const Communicator& group);
  void Free(const std::shared_ptr<GroupState>& state, CallSite site);
  bool HasGroup(const std::string& name);

  void LeaveWithoutUnwinding(const std::string& trouble);
  bool BeginLeaving(bool troubled);
  Groups RefuseNewCalls(const std::string& how);
  void CutCallsShort(const Groups& groups, const std::string& trouble);
  bool AwaitCallbacks(bool troubled);
  void DepartAndMeet(const std::optional<std::string>& trouble);
  void Disconnect();

  OnlyJob only_job_;
  const int exceptions_at_start_ = std::uncaught_exceptions();
  ExitPolicy exit_policy_;
  Startup startup_;
  std::vector<std::unique_ptr<OptionPin>> pins_;
  std::optional<JobOutputs> outputs_;
  std::optional<Monitor> monitor_;
  std::shared_ptr<GpuBackend> gpu_;
  std::optional<GroupMaker> maker_;

  Mutex making_mutex_;  // Held for the whole of a NewGroup.
  Mutex groups_mutex_;  // It also guards changes to groups_, which the program reads without it.
  GroupManager groups_;
  Groups unfreed_ RW_GUARDED_BY(groups_mutex_);  // Also those that are being destroyed.
  std::map<std::string, Creation> creations_ RW_GUARDED_BY(groups_mutex_);  // Those of groups_.
  std::optional<Communicator> world_;

  // Held for the whole of leaving, which a signal handler or a callback may start again.
  std::recursive_mutex leaving_mutex_;
  std::atomic<bool> left_ = false;
};

}  // namespace rankwise::internal
