#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "parallel/cpu/collectives.h"
#include "parallel/cpu/cpu_fabric.h"
#include "parallel/cpu/matcher.h"
#include "parallel/cpu/pipes.h"
#include "parallel/cpu/uneven_all_to_all.h"

namespace rankwise::internal {

// How the members of a group reach one of them.
struct Endpoint {
  int64_t block = Arena::kNowhere;
  uint64_t salt = 0;
  int64_t tag_base = 0;
};

// Whether the calls are a single collective that a hash alone can check.
inline bool CanCheckAhead(std::span<const CallData> calls) {
  return calls.size() == 1 && !IsTransfer(calls[0].signature.kind) && calls[0].recv_offsets.empty();
}

// One group's calls on the CPU, and the checks of its calls on the GPU. One thread uses it at a
// time. A disagreement throws a MismatchError. After any error, only the last three functions may
// be called.
class CpuBackend {
 public:
  // Reserves this rank's endpoint for a group of these world ranks. A group that
  // `matches_tags` takes only transfers on the CPU, and only in steps.
  CpuBackend(std::shared_ptr<CpuFabric> fabric, std::span<const int> members, int rank,
             bool matches_tags = false);
  ~CpuBackend();

  const Endpoint& endpoint() const { return endpoint_; }
  void Connect(std::span<const int> members, std::span<const Endpoint> endpoints);
  bool uses_transport() const { return neighbours_.size() < size_ && size_ > 1; }

  // For calls on the GPU, these two only compare the members' signatures.
  void RunTransfers(std::span<const CallData> calls, Waiter& waiter);
  void RunCollective(const CallData& call, Waiter& waiter);

  // RunTransfers() in steps. Both `calls` and `transfers`, which this fills, must stay where they
  // are until all are done. The second appends the transfers that it has finished to `finished`.
  void StartTransfers(std::span<const CallData> calls, std::vector<Transfer>& transfers,
                      GroupStatus& group);
  bool AdvanceTransfers(GroupStatus& group, std::vector<const Transfer*>& finished) {
    if (matcher_) return matcher_->Advance(group, finished);
    return pipes_ && pipes_->Advance(group, &finished);
  }
  uint64_t matches() const { return matcher_ ? matcher_->matches() : 0; }  // See Matcher.

  // Compares `call`, and at the same time as many of the `later` collectives as all members have
  // queued, if those agree. Returns that number.
  int CheckAhead(const CallData& call, std::span<const CallData* const> later, Waiter& waiter);

  // A vote on nothing, within the current call, in a group of several.
  void Meet(Waiter& waiter) { Compare(Vote(0), waiter); }

  // The last call. With the `site` of a DestroyGroup, it waits until no peer reads this rank's
  // memory for the group, which can then be used again. It throws nothing.
  void Close(GroupStatus& group, std::optional<CallSite> site);

  // Begins to take back the buffers of the calls that have failed, which have these outputs. The
  // program may have them once HasLetGo(). Neither function waits or throws.
  void Abandon(std::vector<TensorView> outputs);
  bool HasLetGo(Health& health);

 private:
  struct Abandonment {
    std::vector<TensorView> outputs;
    Seconds at;
    std::shared_ptr<FailureRecord::Stall> stall = nullptr;
  };

  void ConnectMembers(std::span<const int> members, std::span<const Endpoint> endpoints);
  bool Run(Vote vote, const Collective& call, Waiter& waiter);
  Vote Compare(Vote vote, Waiter& waiter);
  template <class T>
  std::vector<T> AllGather(std::span<const T> own, Waiter& waiter);
  [[noreturn]] void ExplainMismatch(const CallData& call, Waiter& waiter);

  const std::shared_ptr<CpuFabric> fabric_;
  int rank_;
  int size_;
  int tracks_;
  Endpoint endpoint_;
  Arena::Block block_;
  std::optional<Gate> gate_;
  Neighbours neighbours_;
  std::unique_ptr<Pipes> pipes_;
  std::optional<Matcher> matcher_;
  std::unique_ptr<Collectives> collectives_;  // Null in a group of one.
  std::optional<Abandonment> abandonment_;
  std::vector<const std::byte*> sources_;
  std::vector<std::byte> gathered_;  // A member, since the transport may hold it after an error.
  UnevenAllToAll uneven_all_to_all_;
  std::vector<Transfer> transfers_;
};

}  // namespace rankwise::internal
