#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "context/mutex.h"
#include "parallel/health/failure_record.h"
#include "parallel/health/group_status.h"
#include "parallel/health/notifier.h"
#include "rankwise/parallel/device_manager.h"

namespace rankwise::internal {

// What this rank's calls and its monitor share: the groups, the record of their failures, and which
// thread waits where. It is safe on any thread, and throws nothing while it holds a lock.
//
// Each GroupStatus keeps it alive, so a handle that outlasts its job can still give its error.
class Health : public std::enable_shared_from_this<Health> {
 public:
  using Ledgers = std::map<int, std::unique_ptr<Ledger>>;  // By rank.

  struct Parts {
    DeviceManager devices;
    std::unique_ptr<Ledger> ledger;
    Ledgers neighbours;
    std::shared_ptr<Transport> transport;  // Null in a world of one.
    Backoff::Style style;
    FailureRecord::Subscriber subscriber;
    std::function<void()> while_waiting;  // May be null.
  };

  // How a rank has left the job.
  struct Departure {
    std::string how;  // It completes "rank 3 on node2 ...".
    bool troubled;    // It has left because of an error of the program's own.
    Seconds at;
  };

  explicit Health(Parts parts);

  // Lets go of the groups and the transport, and hides the ledger from `rankwise inspect`.
  void Close();

  const DeviceManager& devices() const { return devices_; }
  int rank() const { return devices_.rank(); }
  std::vector<int> everyone() const;
  Ledger& ledger() const { return *ledger_; }
  const Ledgers& neighbours() const { return neighbours_; }  // Those that this rank can read.
  Backoff::Style style() const { return style_; }
  // For any thread whose wait has become long, between its sleeps.
  void WhileWaiting();
  FailureRecord& record() { return record_; }
  Notifier& notifier() { return notifier_; }

  // Such as "ranks 2-3 on node2".
  std::string Locate(std::span<const int> ranks) const;
  std::string Locate(int rank) const { return Locate({&rank, 1}); }

  // A report that begins like "rank 3 on node2 has finished", and adds this rank's last call.
  std::string DescribeSelf(std::string_view predicate) const;

  // How much later than rank 0 this rank does something that only one rank needs to do.
  static Seconds Stagger(int rank);

  // An id that no other rank hands out.
  uint64_t NewGroupId() { return ++groups_named_ * devices_.size() + rank(); }

  void RequireRoomForGroup() const;
  // With a `parent`, the new group is its twin.
  std::shared_ptr<GroupStatus> Add(uint64_t id, const Group& members, Seconds timeout,
                                   const std::shared_ptr<GroupStatus>& parent = nullptr);
  void Retire(GroupStatus& group);
  // Also finds a recently retired group, so that a peer that still needs it can be told.
  std::shared_ptr<GroupStatus> Find(uint64_t id) const;
  std::vector<std::shared_ptr<GroupStatus>> LiveGroups() const;

  // Fails the group, unless it has failed already, and then tells `ranks`. Other members learn of
  // it when they probe.
  void Fail(GroupStatus& group, const Failure& failure, std::span<const int> ranks = {});
  // Fails the job, and every group that has not failed yet.
  std::shared_ptr<Incident> FailEveryGroup(const Failure& failure);

  void Accept(const GroupFailure& notice);
  // These two fail the job, and every group that holds the sender.
  void Accept(const LastCall& notice);
  void Accept(const Loss& loss);
  std::set<int> LostRanks() const;
  bool HasDied(int rank) const;

  // Fails every group if the program wants this thread's wait to end, and returns whether it does.
  // See SetInterruptCheck(). The check may take locks of its own, so the caller must hold none that
  // a function of Work needs.
  bool CheckForInterrupt();
  static inline std::atomic<std::optional<std::string> (*)()> interrupt_check = nullptr;

  // A launcher ends the whole job when one rank exits badly. So a rank that is told of a failure at
  // this time asks the others to stay for its grace.
  void AskPeersToHold(Seconds told_at);

  // This rank will begin no more calls.
  void Depart(std::string how, bool troubled);
  std::optional<Departure> departure() const;

  // The group whose check a caller waits for before it launches, while no thread can make another
  // call on the GPU.
  void SetGroupThatHoldsUpGpuCalls(const GroupStatus* group) {
    holds_up_gpu_calls_ = group == nullptr ? GroupStatus::kNoId : group->id();
  }
  std::shared_ptr<GroupStatus> GroupThatHoldsUpGpuCalls() const {
    return Find(holds_up_gpu_calls_);
  }

  // For reports: a line on what else a call on the GPU waits for, or "". It must be a literal.
  void set_gpu_order_note(const char* note) { gpu_order_note_ = note; }
  const char* gpu_order_note() const { return gpu_order_note_; }

  std::shared_ptr<GroupStatus> GroupThatBlocks(std::thread::id thread) const;

 private:
  friend class LongWait;

  struct Lost {
    std::shared_ptr<Incident> incident;
    bool died;
  };

  // Returns whether the program is waiting in any group that this fails.
  bool FailGroupsOf(int rank, const std::shared_ptr<Incident>& incident) RW_REQUIRES(mutex_);

  const DeviceManager devices_;
  const std::unique_ptr<Ledger> ledger_;
  const Ledgers neighbours_;
  const Backoff::Style style_;
  const std::function<void()> while_waiting_;
  FailureRecord record_;
  Notifier notifier_;
  std::atomic<uint64_t> holds_up_gpu_calls_ = GroupStatus::kNoId;
  std::atomic<const char*> gpu_order_note_ = "";
  std::atomic<uint64_t> groups_named_ = 0;
  std::atomic<Seconds> asked_until_ = Seconds(0);

  mutable Mutex mutex_;  // It also guards the ledger's list of free slots.
  std::map<uint64_t, std::shared_ptr<GroupStatus>> groups_ RW_GUARDED_BY(mutex_);
  std::deque<uint64_t> retired_ RW_GUARDED_BY(mutex_);
  std::multimap<std::thread::id, uint64_t> blocked_ RW_GUARDED_BY(mutex_);
  std::map<int, Lost> lost_ RW_GUARDED_BY(mutex_);
  std::optional<Departure> departure_ RW_GUARDED_BY(mutex_);
};

// An error of this rank's own in the middle of a call, which leaves the other members stranded.
Failure LocalFailure(const Health& health, std::string_view group, const std::exception& error);

// The world ranks that a call needs, this one among them.
std::vector<int> RanksInvolved(const GroupStatus& group, const Wait& wait);

// A rank's call in progress or its last one, as a clause.
std::string DescribeActivity(const Ledger& ledger);

}  // namespace rankwise::internal
