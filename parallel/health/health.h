#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "parallel/health/notices.h"
#include "rankwise/parallel/device_manager.h"

namespace rankwise::internal {

namespace mpi {
class ControlChannel;
}

// What this rank's calls and its monitor share: the groups, their failures, and who waits where.
// It is safe on any thread.
class Health {
 public:
  using Neighbours = std::map<int, std::unique_ptr<Ledger>>;  // This host's readable ledgers.

  // `channel` is null in a world of one.
  Health(const DeviceManager& devices, Ledger& ledger, Neighbours neighbours,
         mpi::ControlChannel* channel, Backoff::Style style);

  const DeviceManager& devices() const { return devices_; }
  int rank() const { return devices_.rank(); }
  Ledger& ledger() const { return ledger_; }
  const Neighbours& neighbours() const { return neighbours_; }
  mpi::ControlChannel* channel() const { return channel_; }
  Backoff::Style style() const { return style_; }
  // Such as "ranks 2-3 on node2".
  std::string Locate(std::span<const int> ranks) const;
  std::string Locate(int rank) const { return Locate({&rank, 1}); }

  std::shared_ptr<GroupStatus> Add(uint64_t id, const Group& members, Seconds timeout);
  void Retire(GroupStatus& group);
  // Also finds a recently retired group, so that a peer that still needs it can be told.
  std::shared_ptr<GroupStatus> Find(uint64_t id) const;
  std::vector<std::shared_ptr<GroupStatus>> LiveGroups() const;

  void Send(int rank, const Notice& message) const;

  // Fails the job, though no group.
  void Record(const Failure& failure);
  // Fails the group on this rank. Members that need this rank learn of it when they probe.
  void Fail(GroupStatus& group, const Failure& failure);
  // The same, and tells these ranks at once.
  void FailAndTell(GroupStatus& group, const Failure& failure, std::span<const int> ranks);
  void Accept(const GroupFailure& verdict);
  // Fails every group that holds the lost rank.
  void Accept(const Loss& loss);
  void TellEveryone(const Loss& loss) const;

  // Fails every group if the program wants this thread's wait to end. See SetInterruptCheck().
  void CheckForInterrupt();
  static inline std::atomic<std::optional<std::string> (*)()> interrupt_check = nullptr;

  // Throws a group's failure at the program.
  [[noreturn]] void Deliver(const GroupStatus& group);
  void NoteDelivery() { last_delivery_ = Clock::now(); }
  Clock::time_point last_delivery() const { return last_delivery_; }
  // Whether the program has been given no error since this group, which has failed, did so.
  bool IsUndelivered(const GroupStatus& group) const { return last_delivery() < group.failed_at(); }
  std::optional<Failure> first_failure() const;
  bool heard_of_loss() const;

  // This rank will begin no more calls. `how` completes "rank 3 on node2 ...".
  void Depart(Phase phase, std::string how);
  std::optional<std::string> departure() const;

  // The group whose call on the GPU is being checked, which all later such calls wait behind.
  void SetGroupBeingChecked(const GroupStatus* group) {
    checked_group_.store(group == nullptr ? kNone : group->id(), std::memory_order_relaxed);
  }
  std::shared_ptr<GroupStatus> GroupBeingChecked() const { return Find(checked_group_); }
  std::shared_ptr<GroupStatus> GroupThatBlocks(std::thread::id thread) const;

  // Marks this thread as blocked by a group's current call or, with none, by the GPU's calls.
  class LongWait {
   public:
    LongWait(Health& health, const GroupStatus* group);
    ~LongWait();
    LongWait(const LongWait&) = delete;
    LongWait& operator=(const LongWait&) = delete;

    // Looks for an interrupt and, where the monitor's thread may not call MPI, moves its messages.
    void Tick() const;

   private:
    Health& health_;
    std::multimap<std::thread::id, uint64_t>::iterator entry_;
  };

 private:
  static constexpr uint64_t kNone = UINT64_MAX;

  const DeviceManager& devices_;
  Ledger& ledger_;
  const Neighbours neighbours_;
  mpi::ControlChannel* const channel_;
  const Backoff::Style style_;
  std::atomic<uint64_t> checked_group_ = kNone;
  std::atomic<Clock::time_point> last_delivery_ = Clock::time_point();

  mutable std::mutex mutex_;
  std::map<uint64_t, std::shared_ptr<GroupStatus>> groups_;
  std::deque<uint64_t> retired_;
  std::multimap<std::thread::id, uint64_t> blocked_;
  std::map<int, Failure> losses_;
  std::optional<Failure> first_failure_;
  std::optional<std::string> departure_;
};

// An error of this rank's own in the middle of a call, which leaves the other members stranded.
Failure LocalFailure(const Health& health, std::string_view group, const std::exception& error);
// The world ranks that a call needs, this one among them.
std::vector<int> RanksInvolved(const GroupStatus& group, const Wait& wait);
// A rank's call in progress or its last one, as a clause.
std::string DescribeActivity(const Ledger& ledger);

}  // namespace rankwise::internal
