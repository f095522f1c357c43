#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "parallel/health/failure.h"
#include "parallel/health/ledger.h"
#include "rankwise/parallel/group.h"

namespace rankwise::internal {

class GroupState;
class Health;

// What a waiting call needs of one member: that it begins its collective of this number, or its
// send to this rank or receive from it.
struct Need {
  enum class Type : uint8_t { kCollective, kSend, kRecv };

  int peer = 0;  // Within the group.
  Type type = Type::kCollective;
  uint64_t number = 0;
  bool operator==(const Need&) const = default;
};

// The arguments of a NewGroup call.
struct Creation {
  std::string name;
  std::vector<int> ranks;
  bool host_only = false;
  bool overlap_transfers = false;
  bool operator==(const Creation&) const = default;
};
std::string Describe(const Creation& creation);

// A call in progress.
struct Wait {
  Ledger::CallEntry call;
  bool on_device = false;  // All members have issued it, but the GPU has not finished it.
  std::vector<Need> needs = {};
  Creation creation = {};

  bool IsCollective() const { return call.record.signature.kind < CallKind::kRecv; }
  bool IsCreation() const { return call.record.signature.kind == CallKind::kNewGroup; }
  uint64_t key() const { return 2 * call.serial + (on_device ? 1 : 0); }
};

// What the monitor knows of one group on this rank.
//
// The making of groups is watched as a group of all ranks too. There, two ranks count each group
// that both are to be in as one send to the other.
class GroupStatus {
 public:
  static constexpr uint64_t kCreationId = 0;

  GroupStatus(Health& health, uint64_t id, Group members, int rank, Ledger::Slot& slot,
              Seconds timeout);

  Health& health() const { return health_; }
  uint64_t id() const { return id_; }
  const Group& members() const { return members_; }
  int rank() const { return rank_; }
  Seconds timeout() const { return timeout_; }
  void set_timeout(Seconds timeout) { timeout_ = timeout; }

  // Whether the program may make further calls while one is in progress.
  bool overlaps() const { return overlaps_; }
  void set_overlaps() { overlaps_ = true; }

  // For whichever thread has the group's turn.
  void BeginCall(const Signature& call, CallSite site);
  // Writes the call to the ledger. It is left until the first wait, whose time it then shares.
  void PublishCall() {
    if (unpublished_) WriteLedger();
  }
  void BeginCreation(const Creation& creation, CallSite site);
  void CountCollectives(int count);  // Those that were checked along with the current call.
  uint32_t CountTransfer(int peer, bool sending) {
    std::atomic<uint32_t>& count = transfers_[2 * peer + (sending ? 1 : 0)];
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
  std::shared_ptr<GroupState> state() const;  // May be null.
  void set_state(const std::shared_ptr<GroupState>& state);
  void NoteCaller() { caller_.store(std::this_thread::get_id(), std::memory_order_relaxed); }
  std::thread::id last_caller() const { return caller_; }
  void NoteGpuCall(uint64_t number) { last_gpu_call_.store(number, std::memory_order_relaxed); }
  uint64_t last_gpu_call() const { return last_gpu_call_; }
  void SetDeviceWait(std::optional<Ledger::CallEntry> call);
  std::optional<Wait> HostWait() const;
  std::optional<Wait> OldestWait() const;
  // Whether this rank has done what `asker`, a member, needs of it.
  bool HasMet(int asker, const Need& need) const;
  uint32_t SendsTo(int member) const { return transfers_[2 * member + 1]; }
  // Such as `AllReduce(sum, float32[8]) at train.cc:88 in group "dp"`.
  std::string Describe(const Wait& wait) const;

  // Gives up the ledger's slot, and returns it. The counts stay.
  const Ledger::Slot& Retire();
  bool retired() const { return retired_; }

  bool failed() const { return failed_.load(std::memory_order_acquire); }
  // These two are valid once it has failed.
  const Failure& failure() const { return failure_; }
  Clock::time_point failed_at() const { return failed_at_; }
  // Only the first counts; returns whether this was it. Use Health::Fail().
  bool SetFailure(const Failure& failure);
  // Whether the failure has cut short a call that the program has made.
  bool interrupted() const { return interrupted_; }
  void set_interrupted() { interrupted_ = true; }

 private:
  void WriteLedger();

  Health& health_;
  const uint64_t id_;
  const Group members_;
  const int rank_;
  Ledger& ledger_;
  Ledger::Slot& slot_;
  std::atomic<Seconds> timeout_;
  std::atomic<bool> overlaps_ = false;

  Ledger::CallEntry call_;
  const char* call_file_ = nullptr;
  bool unpublished_ = false;
  std::atomic<uint64_t> collectives_ = 0;
  std::vector<std::atomic<uint32_t>> transfers_;  // For each member, receives and then sends.
  std::atomic<std::thread::id> caller_;
  std::atomic<uint64_t> last_gpu_call_ = 0;

  mutable std::mutex mutex_;
  std::weak_ptr<GroupState> state_;
  std::vector<Need> needs_;
  uint64_t needs_serial_ = 0;
  Creation creation_;
  std::optional<Ledger::CallEntry> device_call_;
  std::atomic<bool> retired_ = false;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> interrupted_ = false;
  Failure failure_;
  Clock::time_point failed_at_;
};

}  // namespace rankwise::internal
