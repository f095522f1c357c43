#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "context/mutex.h"
#include "parallel/health/failure_record.h"
#include "parallel/health/ledger.h"
#include "rankwise/parallel/group.h"

namespace rankwise::internal {

class Health;

// What a waiting call needs of one member: that it begins its collective of this number, or its
// send to this rank or receive from it. Transfers that match by their tags are counted apart, and
// begin only once they have found their partners.
struct Need {
  enum class Type : uint8_t { kSend, kRecv, kTaggedSend, kTaggedRecv, kCollective };
  static constexpr int kTypesOfTransfer = 4;

  static Type TypeOfTransfer(bool sending, bool tagged) {
    if (tagged) return sending ? Type::kTaggedSend : Type::kTaggedRecv;
    return sending ? Type::kSend : Type::kRecv;
  }

  int peer = 0;  // Within the group.
  Type type = Type::kCollective;
  uint64_t number = 0;
  bool operator==(const Need&) const = default;
};

// How many blocks of threads NCCL's kernels may use. With 0, that is NCCL's choice.
struct CtaLimits {
  static constexpr int kMost = 64;

  int least = 0;
  int most = 0;
  bool operator==(const CtaLimits&) const = default;
};

// The arguments of a NewGroup call.
struct Creation {
  std::string name;
  std::vector<int> ranks;
  bool host_only = false;
  bool overlap_transfers = false;
  CtaLimits ctas = {};
  bool operator==(const Creation&) const = default;
};
std::string Describe(const Creation& creation);

// A call in progress.
struct Wait {
  Ledger::CallEntry call;
  Seconds timeout;
  bool on_gpu = false;  // All members have issued it, but the GPU has not finished it.
  std::vector<Need> needs = {};
  Creation creation = {};

  bool IsCollective() const { return call.record.signature.kind < CallKind::kRecv; }
  bool IsCreation() const { return call.record.signature.kind == CallKind::kNewGroup; }
  uint64_t key() const { return 2 * call.serial + (on_gpu ? 1 : 0); }
};

// A call on the GPU whose check must pass before that of another group's call can begin.
struct Obstacle {
  uint64_t group;
  const std::atomic<uint64_t>* passed;  // It is out of the way once this reaches `number`.
  uint64_t number;
};

// What the monitor knows of one group on this rank.
//
// The making of groups is watched as a group of all ranks too. There, two ranks count each group
// that both are to be in as one send to the other.
class GroupStatus {
 public:
  static constexpr uint64_t kCreationId = 0;
  static constexpr uint64_t kNoId = UINT64_MAX;

  GroupStatus(std::shared_ptr<Health> health, uint64_t id, Group members, Ledger::Slot& slot,
              Seconds timeout, std::shared_ptr<GroupStatus> parent);

  Health& health() const { return *health_; }
  uint64_t id() const { return id_; }
  const Group& members() const { return members_; }
  int rank() const { return rank_; }
  // What a call gets that is made now and has no timeout of its own.
  Seconds timeout() const { return parent_ ? parent_->timeout() : timeout_.load(); }
  void set_timeout(Seconds timeout) { timeout_ = timeout; }

  // Whether the program may make further calls while one is in progress.
  bool overlaps() const { return overlaps_; }
  void set_overlaps() { overlaps_ = true; }

  // For whichever thread has the group's turn.
  void BeginCall(const Signature& call, CallSite site, Seconds timeout);
  void BeginCall(const CallData& call) { BeginCall(call.signature, call.site, call.timeout); }
  // Writes the call to the ledger. It is left until the first wait, whose time it then shares.
  void PublishCall() {
    if (unpublished_) WriteLedger();
  }
  void BeginCreation(const Creation& creation, CallSite site, Seconds timeout);
  void CountCollectives(int count);  // Those that were checked along with the current call.
  uint32_t CountTransfer(int peer, Need::Type type) {
    std::atomic<uint32_t>& count = transfers_[IndexOf(peer, type)];
    count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    return count.load(std::memory_order_relaxed);
  }
  const Ledger::CallEntry& current_call() const { return call_; }
  void SetNeeds(std::vector<Need> needs);
  void EndCall() {
    PublishCall();
    slot_.ended_serial.store(call_.serial, std::memory_order_release);
  }

  // For any thread.
  // Counts what holds the program up: a long wait, or a collective's callback.
  void AddWaiters(int count) { waiters_ += count; }
  bool is_awaited() const { return waiters_ > 0; }
  // Counts the waits that have outlasted the limit of their Demand.
  void AddOverdueWaiters(int count) { overdue_waiters_ += count; }
  bool has_overdue_waiter() const { return overdue_waiters_ > 0; }
  // The program has asked about a call that had not ended.
  void NotePoll() { polled_.store(true, std::memory_order_relaxed); }
  bool TakePolled() { return polled_.exchange(false); }
  void NoteCaller() { caller_.store(std::this_thread::get_id(), std::memory_order_relaxed); }
  std::thread::id last_caller() const { return caller_; }
  void AddUncheckedGpuCalls(int count) { unchecked_gpu_calls_ += count; }
  bool has_unchecked_gpu_calls() const { return unchecked_gpu_calls_ > 0; }
  void SetObstacle(const Obstacle& obstacle);
  // The group whose check this group's next one waits behind, if any.
  std::optional<uint64_t> GroupAhead() const;
  void SetGpuWait(std::optional<Wait> wait);
  std::optional<Wait> CpuWait() const;
  std::optional<Wait> OldestWait() const;
  // Whether this rank has done what `asker`, a member, needs of it.
  bool HasMet(int asker, const Need& need) const;
  uint32_t TransfersWith(int member, Need::Type type) const {
    return transfers_[IndexOf(member, type)];
  }
  uint32_t SendsTo(int member) const { return TransfersWith(member, Need::Type::kSend); }
  // Such as `AllReduce(sum, float32[8]) at train.cc:88 in group "dp"`.
  std::string Describe(const Wait& wait) const;

  // Gives up the ledger's slot, and returns it. The counts stay.
  const Ledger::Slot& Retire();
  bool retired() const { return retired_; }

  // A group is closed once it is being destroyed or its job is ending, and takes no more calls.
  void Close() { closed_ = true; }
  bool closed() const { return closed_; }
  [[noreturn]] void ThrowClosed() const;

  bool failed() const { return failed_.load(std::memory_order_acquire); }
  // These two are for a group that has failed. The second gives the program the error.
  Incident& incident() const { return *incident_; }
  [[noreturn]] void ThrowFailure() const;

  // For Health. Only the first counts, and this returns whether it was that. A group and its twins
  // fail together, and share the incident.
  bool SetIncident(const std::shared_ptr<Incident>& incident);
  void AddTwin(const std::shared_ptr<GroupStatus>& twin);

 private:
  static int IndexOf(int member, Need::Type type) {
    return Need::kTypesOfTransfer * member + static_cast<int>(type);
  }
  bool SetOwnIncident(const std::shared_ptr<Incident>& incident);
  void WriteLedger();

  const std::shared_ptr<Health> health_;
  const std::shared_ptr<GroupStatus> parent_;
  const uint64_t id_;
  const Group members_;
  const int rank_;
  Ledger& ledger_;
  Ledger::Slot& slot_;
  std::atomic<Seconds> timeout_;
  std::atomic<Seconds> call_timeout_ = kForever;
  std::atomic<bool> overlaps_ = false;

  Ledger::CallEntry call_;
  const char* call_file_ = nullptr;
  bool unpublished_ = false;
  std::atomic<uint64_t> collectives_ = 0;
  std::vector<std::atomic<uint32_t>> transfers_;  // For each member, those of each type.
  std::atomic<std::thread::id> caller_;
  std::atomic<int> unchecked_gpu_calls_ = 0;

  std::atomic<int> waiters_ = 0;
  std::atomic<int> overdue_waiters_ = 0;
  std::atomic<bool> polled_ = false;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> retired_ = false;
  std::atomic<bool> failed_ = false;
  std::shared_ptr<Incident> incident_;  // Written once, before failed_.

  mutable Mutex mutex_;
  std::vector<Need> needs_ RW_GUARDED_BY(mutex_);
  uint64_t needs_serial_ RW_GUARDED_BY(mutex_) = 0;
  std::vector<std::weak_ptr<GroupStatus>> twins_ RW_GUARDED_BY(mutex_);
  Creation creation_ RW_GUARDED_BY(mutex_);
  std::optional<Wait> gpu_wait_ RW_GUARDED_BY(mutex_);
  std::optional<Obstacle> obstacle_ RW_GUARDED_BY(mutex_);
};

}  // namespace rankwise::internal
